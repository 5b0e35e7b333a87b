def are_factors(input: str, output: str) -> bool:
    first, second = map(int, output.split())
    return first > 1 and second > 1 and first * second == int(input)
