"""Pure transitions of a Session. Nothing here does I/O or reads a clock or randomness."""
