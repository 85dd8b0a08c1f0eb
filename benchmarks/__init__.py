"""Measurements against peers. See docs/benchmarks/speed.md."""
