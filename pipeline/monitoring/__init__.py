"""Prometheus metrics and Flower."""
