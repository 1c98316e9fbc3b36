"""Benchmarks of daft-mcap beside its peers and its floors. Run `python -m benchmarking`."""
