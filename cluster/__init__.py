"""The command line, settings and embedded services."""
