"""A training run on real processes, with faults drawn from a seed."""
