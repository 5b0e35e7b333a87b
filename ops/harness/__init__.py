"""Real servers and workers, for tests and benchmarks."""
