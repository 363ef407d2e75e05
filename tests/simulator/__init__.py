"""A seeded, deterministic simulation of the production Writer and kernel under faults.

python -m tests.simulator --seeds 50000
python -m tests.simulator --start 123 --seeds 1 --trace
"""
