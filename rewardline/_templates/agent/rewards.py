def tool_worked(results: list[list[dict[str, str]]]) -> list[float]:
    """For each turn, -1 if a tool answered with an error. `results` has the messages after each turn."""
    return [
        -1.0 if any(message["content"].startswith("Error") for message in answers) else 0.0
        for answers in results
    ]
