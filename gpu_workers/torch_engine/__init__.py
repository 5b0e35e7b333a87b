"""Reward models on torch."""
