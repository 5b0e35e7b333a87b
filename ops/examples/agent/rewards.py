def progress(results: list[list[dict[str, str]]]) -> list[float]:
    """For each turn, 1 if its door opened."""
    return [float(answer["content"].startswith("It opens")) for [answer] in results]


def escaped(messages: list[dict[str, str]]) -> float:
    return float(messages[-1]["content"].endswith("You are out."))
