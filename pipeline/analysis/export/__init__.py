"""A run out of the store, as JSON Lines, Parquet or CSV."""
