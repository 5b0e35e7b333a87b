"""What a run's reward teaches, on one HTML page."""
