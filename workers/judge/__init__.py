"""The judge worker. A job goes from `scorer` through `purchases`, `caller` and `router` to an `endpoint`."""
