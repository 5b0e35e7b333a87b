"""Claim, score and record, for workers of every kind."""
