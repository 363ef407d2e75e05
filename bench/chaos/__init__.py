"""Load on a real cluster while its parts are killed and frozen, and then an audit: `python -m bench.chaos`."""
