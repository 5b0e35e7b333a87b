"""The tasks that wake workers."""
