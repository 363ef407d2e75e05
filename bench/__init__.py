"""Benchmarks. Each is run as `python -m bench.NAME`; docs/performance.md has the figures."""
