"""What a run's record says, in figures."""
