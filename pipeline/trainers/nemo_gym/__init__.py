"""NeMo Gym's route and its rows."""
