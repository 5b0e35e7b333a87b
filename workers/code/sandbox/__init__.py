"""Starts confined processes, and watches them from outside."""
