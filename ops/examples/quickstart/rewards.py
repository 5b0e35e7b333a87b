def shows_work(completion: str) -> float:
    """Half a point for each written step, up to two."""
    return min(completion.count("="), 2) / 2
