"""Whether an output is the expected one."""

import math
import re
from typing import Any

TOLERANCE = 1e-6
_DECIMAL = re.compile(r"[-+]?(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?[0-9][eE]-[0-9]+")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def same_output(expected: str, got: str) -> bool:
    """Token by token. Only where a decimal is expected is a number near it as good."""
    if expected == got:
        return True
    wanted = expected.split()
    found = got.split(maxsplit=len(wanted))
    return wanted == found or (len(wanted) == len(found) and all(map(_same_token, wanted, found)))


def _same_token(expected: str, got: str) -> bool:
    if expected == got:
        return True
    return bool(_DECIMAL.fullmatch(expected) and _NUMBER.fullmatch(got)) and _is_near(
        float(expected), float(got)
    )


def same_value(expected: Any, got: Any) -> bool:
    """Of two JSON values, by the same rule."""
    if expected == got:
        return True
    if isinstance(expected, float):
        return type(got) in (int, float) and abs(got) < 1e308 and _is_near(expected, got)
    if isinstance(expected, list) and isinstance(got, list):
        return len(expected) == len(got) and all(map(same_value, expected, got))
    if isinstance(expected, dict) and isinstance(got, dict):
        return expected.keys() == got.keys() and all(same_value(expected[key], got[key]) for key in expected)
    return False


def _is_near(expected: float, got: float) -> bool:
    return math.isfinite(expected) and math.isclose(expected, got, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
