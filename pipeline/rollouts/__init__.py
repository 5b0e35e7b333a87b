"""Rollouts, their text, and their results."""
