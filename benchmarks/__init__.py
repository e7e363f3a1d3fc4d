"""Benchmarks of this runtime and its peers. Start with `python -m benchmarks.compare --help`."""
