"""Benchmarks of `type: code`."""
