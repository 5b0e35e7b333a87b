"""The judge worker. A job goes from `scorer` through `verdict_cache`, `caller` and `router` to an `endpoint`."""
