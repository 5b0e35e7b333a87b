"""Whether two texts are the same argument of a tool call."""

import re

# BFCL drops all of these marks. A number keeps its sign and its point here, or "-1.5" would be "15".
_IGNORED = r"(^-(?=\d)|(?<![\d.])-?\d++\.\d++(?!\.\d))|[ ,./\-_*^]"
_FORMULA = r"[*^]|[\w)] ?[+=] ?[\w(]|^(?:\d++ ?[-/] ?|[a-z](?: - | ?/ ?))\d++$"
_THOUSANDS = r"(?<=\d),(?=\d{3}(?!\d))"
_SHORTEST_PHONE_NUMBER = 7


def same_argument(expected: str, given: str) -> bool:
    """Case, spaces and marks are ignored, except where they carry a value."""
    expected, given = expected.lower(), given.lower()
    if _plain(expected) != _plain(given) or not _same_numbers(expected, given):
        return False
    is_formula = re.search(_FORMULA, expected) or re.search(_FORMULA, given)
    return not is_formula or _operations(expected) == _operations(given)


def _plain(text: str) -> str:
    """Text that is only marks, such as an operator, stays as it is."""
    return re.sub(_IGNORED, r"\1", text).replace("'", '"') or text


def _same_numbers(*texts: str) -> bool:
    """`1, 2` is not `12`. A phone number or a date may still be written as one run of digits."""
    one, other = sorted((re.findall(r"\d+", re.sub(_THOUSANDS, "", text)) for text in texts), key=len)
    return one == other or (len(one) == 1 and len(one[0]) >= _SHORTEST_PHONE_NUMBER)


def _operations(formula: str) -> str:
    """`3*x**2` is `3x^2`."""
    bare = re.sub(r"[ ,._'\"]", "", formula).replace("**", "^")
    return re.sub(r"(?<=[\w)])\*(?=[a-z(])|(?<=[a-z)])\*(?=\d)", "", bare)
