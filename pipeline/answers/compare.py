"""Compares two normalized answers by their structure: lists, tuples, names, units, and then values."""

import re
from fractions import Fraction

from rewardline._pipeline.answers.notation import drop_thousands_separators, inside, split_list
from rewardline._pipeline.answers.numerals import Number, read_number, same_number
from rewardline._pipeline.answers.scripts import WORD
from rewardline._pipeline.answers.unit_names import is_unit, same_unit, unit_name
from rewardline._pipeline.answers.units import Quantity, split_unit
from rewardline._pipeline.answers.words import is_prose

_NAME = r"(?:\\(?:angle|triangle) ?)?(?:[a-zA-Z]+|\\[a-zA-Z]+)(?:_(?:\w|\{[^{}]*\}))? ?(?:\([\w, ]*\))?"
_ASSIGNMENT = re.compile(rf"({_NAME}|\({_NAME}(?:, ?{_NAME})+\)) ?(?:=|\\approx|\\in(?![a-z])) ?(.+)")
_PRODUCT = re.compile("[xyz]{2,3}")
_FUNCTION_OF = re.compile(r"[a-zA-Z] ?\(([a-z])\)")
_SET_BUILDER = re.compile(r"\\\{ ?[a-z](?: ?\\in ?\\mathbb\{R\})? ?(?:\||\\mid|:) ?(.+)\\\}")
_COLUMN_VECTOR = re.compile(r"\\begin\{[pb]matrix\}((?:(?!\\end)[^&])+)\\end\{[pb]matrix\}")
_INEQUALITY = re.compile(r"[<>]|\\(?:le|ge|ne|lt|gt)(?![a-z])")
_FOR_ALL = re.compile(r",? for (?:all|every|any) [^=]*$")
_E_NOTATION = re.compile(r"(?<=[\d.])[eE]\+?(-?\d+)$")
_CLOCK = re.compile(r"\d{1,2}:\d\d")
_PERCENT = Fraction(1, 100)
_MOST_PARTS = 64
_DEEPEST = 6
_LONGEST = 300


def equivalent(reference: str, answer: str) -> bool:
    if same_text(reference, answer):
        return True
    if not reference or not answer or _is_bloated(answer, reference):
        return False
    reference, answer = _bare(reference), _bare(answer)
    if _coordinates(reference) and answer.startswith(r"\{"):
        return False  # a set has no order
    expected, given = _members(reference), _members(answer)
    if len(given) > 1 and re.fullmatch(r"[1-9]\d{0,2}(?:,[1-9]\d\d)+", reference):
        expected = reference.split(",")  # `100,200` may be two numbers as well as one
    if not expected or not 0 < len(given) <= max(_MOST_PARTS, len(expected)):
        return False
    if len(expected) == len(given) == 1:
        return _same_item(expected[0], given[0])
    if _are_inequalities(expected) or _are_inequalities(given):
        from rewardline._pipeline.answers.symbolic import same_region

        if same_region(expected, given, "or" in f"{reference} {answer}".split()):
            return True
    return _same_list(expected, given)


def same_text(reference: str, answer: str) -> bool:
    words = re.findall(rf"\\?(?:{WORD})", reference)
    if words and all(word[0] != "\\" for word in words) and any(map(_is_word, words)):
        reference, answer = reference.lower(), answer.lower()
    return _squeezed(reference) == _squeezed(answer)


def _is_word(word: str) -> bool:
    """Case tells `MeV` from `meV`, but not one word from another."""
    return is_prose(word.lower()) and not is_unit(word)


def count_parts(reference: str) -> int:
    return len(split_list(reference))


def _squeezed(text: str) -> str:
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def _is_bloated(answer: str, reference: str) -> bool:
    """Parsing costs far more than linear time, and no right answer dwarfs its reference."""
    return (
        len(answer) > max(_LONGEST, 4 * len(reference))
        or _nesting(answer) > _DEEPEST + _nesting(reference)
        or answer.count("=") > _MOST_PARTS
    )


def _nesting(text: str) -> int:
    depth = deepest = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        deepest = max(deepest, depth)
    return deepest


def _bare(text: str) -> str:
    text = _FOR_ALL.sub("", text).removeprefix(r"\approx").strip()
    builder = _SET_BUILDER.fullmatch(text)
    return builder[1].strip() if builder else text


def _members(text: str) -> list[str]:
    """A set's or a list's members, with `a \\pm b` as its two values."""
    members = []
    for part in split_list(inside(text, r"\{", r"\}") or inside(text, "{", "}") or text):
        signs = "+-" if len(re.findall(r"\\pm(?![a-z])", part)) == 1 else ""
        members += [re.sub(r"\\pm(?![a-z])", sign, part) for sign in signs] or [part]
    return members


def _are_inequalities(parts: list[str]) -> bool:
    return len(parts) > 1 and all(_INEQUALITY.search(part) for part in parts)


def _split_name(text: str) -> tuple[str, str]:
    assignment = _ASSIGNMENT.fullmatch(text)
    return (assignment[1].replace(" ", ""), assignment[2]) if assignment else ("", text)


def _coordinates(text: str) -> list[str] | None:
    if column := _COLUMN_VECTOR.fullmatch(text):
        return [entry.strip() for entry in column[1].split("\\\\") if entry.strip()]
    content = inside(_split_name(text)[1], "(", ")")
    # Between brackets a comma separates, even in (1,100).
    parts = split_list(content.replace(",", ", ")) if content else []
    return parts if len(parts) > 1 else None


def _names_differ(parts: list[str]) -> bool:
    """True for `x=1, y=2`, where position says which is which; false for the roots `x_1=1, x_2=2`."""
    return len({_split_name(part)[0].partition("_")[0] for part in parts} - {""}) > 1


def _same_list(expected: list[str], given: list[str]) -> bool:
    if len(expected) == 1:
        if coordinates := _coordinates(expected[0]):
            if _names_differ(given):
                return _same_in_order(coordinates, sorted(given, key=lambda part: _split_name(part)[0]))
            if _same_in_order(coordinates, given):
                return True
        # Saying one value in two ways is no hedge.
        return any(_same_item(expected[0], part) for part in given[:1] + given[-1:]) and all(
            _same_item(expected[0], part) or _same_item(part, expected[0]) for part in given
        )
    if len(given) == 1:
        return _same_in_order(expected, _coordinates(given[0]) or [])
    if len(expected) != len(given):
        return False
    is_verdicts = any(part.lower() in ("true", "false", "yes", "no") for part in expected)
    if is_verdicts or (_names_differ(expected) and not _names_differ(given)):
        return _same_in_order(expected, given)
    if not _names_differ(expected):
        expected = [_split_name(part)[1] for part in expected]
    unmatched = list(given)
    for part in expected:
        match = next((other for other in unmatched if _same_item(part, other)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return True


def _same_in_order(expected: list[str], given: list[str]) -> bool:
    return len(expected) == len(given) and all(map(equivalent, expected, given))


def _same_item(reference: str, answer: str) -> bool:
    if same_text(reference, answer):
        return True
    (expected_name, expected), (given_name, given) = _split_name(reference), _split_name(answer)
    if "=" in reference and "=" not in answer and (not expected_name or _PRODUCT.fullmatch(expected_name)):
        working, _, result = (side.strip() for side in reference.rpartition("="))
        if not _INEQUALITY.search(reference):  # one side of an equation is not the equation
            return not expected_name and _leads_to(working, result) and equivalent(result, answer)
    if expected_name and given_name:
        ours, theirs = _FUNCTION_OF.fullmatch(expected_name), _FUNCTION_OF.fullmatch(given_name)
        if ours and theirs and ours[1] != theirs[1] and not re.search(_variable(ours[1]), given):
            given = re.sub(_variable(theirs[1]), ours[1], given)  # f(n) = 2n is f(m) = 2m
        elif expected_name != given_name and not (ours or theirs):
            return _same_value(reference, answer)
    elif "=" in reference and not expected_name:
        return _same_value(reference, answer)
    if expected_name or given_name:
        if expected_name and not given_name and "=" in answer and _same_value(reference, answer):
            return True
        return equivalent(expected, given)
    if "=" in answer and not _INEQUALITY.search(answer):
        working, _, result = answer.rpartition("=")
        return _leads_to(working.strip(), result.strip()) and equivalent(reference, result.strip())
    if r"\approx" in reference or r"\approx" in answer:
        return any(_same_value(one, other) for one in _sides(reference) for other in _sides(answer))
    coordinates, others = _coordinates(reference), _coordinates(answer)
    if coordinates and others:
        return _same_in_order(coordinates, others)
    return _same_value(reference, answer)


def _leads_to(working: str, result: str) -> bool:
    """`3 + 4 = 7` ends in its result, whereas `x + y = 7` is an equation and `3 = 7` is two answers."""
    before, after = read_number(working.rpartition("=")[2].strip()), read_number(result)
    if before and after:
        return before.value == after.value or after.is_rounding_of(before.value, 1)
    return not re.search(_variable("[a-zA-Z]"), working)


def _variable(letter: str) -> str:
    return rf"(?<![\\a-zA-Z]){letter}(?![a-zA-Z])"


def _sides(text: str) -> list[str]:
    """The exact side of `a \\approx b`, and the other side if it truly is `a` rounded."""
    exact, _, rounded = (side.strip() for side in text.partition(r"\approx"))
    decimal = read_number(split_unit(rounded).value)
    value = decimal and _evaluate(split_unit(exact).value)
    return [exact, rounded] if decimal and value and decimal.is_rounding_of(value.value, 1) else [exact]


def _evaluate(text: str) -> Number | None:
    if number := read_number(text):
        return number
    from rewardline._pipeline.answers.symbolic import evaluate

    return evaluate(text)


def _same_value(reference: str, answer: str) -> bool:
    expected, given = split_unit(reference), split_unit(answer)
    if not same_unit(expected.unit, given.unit):
        return _is_angle(expected) and _is_angle(given) and _same_angle(expected, given)
    if _same_magnitude(expected.value, given.value):
        return True
    if expected.percent != given.percent:
        ours, theirs = _evaluate(expected.value), _evaluate(given.value)
        if ours and theirs:
            if expected.percent:
                return same_number(ours.scaled(_PERCENT), theirs)
            return same_number(ours, theirs.scaled(_PERCENT))
    one_has_unit = bool(expected.unit) != bool(given.unit)
    if one_has_unit and r"\pi" in reference + answer and (_is_angle(expected) or _is_angle(given)):
        return _same_angle(expected, given)
    # What looked like a unit on one side may be a variable: `2 m` and `2m`.
    return one_has_unit and _squeezed(reference) == _squeezed(answer)


def _is_angle(quantity: Quantity) -> bool:
    return unit_name(quantity.unit) in ("deg", "rad")


def _same_angle(reference: Quantity, answer: Quantity) -> bool:
    expected, given = (
        rf"\frac{{({angle.value}) \cdot \pi}}{{180}}" if unit_name(angle.unit) == "deg" else angle.value
        for angle in (reference, answer)
    )
    return _same_magnitude(expected, given)


def _same_magnitude(reference: str, answer: str) -> bool:
    reference, answer = (
        text if text.startswith(("(", "[")) or "," not in text else drop_thousands_separators(text)
        for text in (reference, answer)
    )
    expected, given = read_number(reference), read_number(answer)
    if expected and given:
        return same_number(expected, given)
    if same_text(reference, answer):
        return True
    if _CLOCK.fullmatch(reference) and _CLOCK.fullmatch(answer):
        return reference.lstrip("0") == answer.lstrip("0")
    if expected:
        reference = _without_e_notation(reference, answer)
    if given:
        answer = _without_e_notation(answer, reference)
    if not (_is_formula(reference) and _is_formula(answer)):
        return False
    from rewardline._pipeline.answers.symbolic import same_expression  # SymPy takes a second to import

    if same_expression(reference, answer):
        return True
    if (expected and expected.last_place) or (given and given.last_place):
        expected, given = _evaluate(reference), _evaluate(answer)
        return bool(expected and given and same_number(expected, given))
    return False


def _without_e_notation(number: str, other: str) -> str:
    """The parser takes the `e` of `2e-1` for Euler's number. It is that only if the other side has it."""
    is_euler = re.search(_variable("e"), other) and not number.startswith("1e")
    return number if is_euler else _E_NOTATION.sub(r" \\cdot 10^{\1}", number)


def _is_formula(text: str) -> bool:
    """The parser would read words as products, `2 3` as 6 or 5, and `1:2:3` as a sixth."""
    if text.isalpha() and len(text) > 2 and (text.isupper() or is_prose(text)):
        return False
    if re.search(rf"(?![a-zA-Z])(?:{WORD})", text):
        return False
    plain = re.sub(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+", "#", text)
    if any(len(word) > 3 and is_prose(word) for word in re.findall("[a-zA-Z]+", plain)):
        return False
    return text.count(":") < 2 and not re.search(r"(?<![_^])\d \d|\b(?:or|and|not|yes|no)\b", plain)
