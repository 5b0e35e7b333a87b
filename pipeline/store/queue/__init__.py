"""The path from submit to poll."""
