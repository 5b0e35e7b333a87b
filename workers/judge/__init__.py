"""The judge worker. A job goes from `scorer` through `verdict_cache` to the endpoints."""
