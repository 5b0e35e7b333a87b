"""Helpers that know nothing of rewards."""
