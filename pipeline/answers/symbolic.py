"""The only module that touches SymPy and math-verify. Whatever they cannot read equals nothing."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy
from math_verify.grader import is_relation, should_treat_as_complex, sympy_expr_eq, unwrap_fcs

from rewardline._pipeline.answers.numerals import Number

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# math-verify's unit stripping stays off: it would read `2ab` and `2h` as 2.
_NORMALIZATION = NormalizationConfig(basic_latex=True, malformed_operators=True, units=False, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)  # R and r are different radii
_DECIMAL = re.compile(r"(?<![\d.])(\d*)\.(\d+)")
_LARGEST_EXPONENT = 100_000
_DIGITS = 40
# The parser's caches and mpmath's precision are shared by all threads.
_LOCK = threading.RLock()


def _guarded(function: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
        with _LOCK:
            try:
                return function(*args, **kwargs)
            except MemoryError:
                raise  # the machine's fault as much as the answer's, so not a score
            except Exception:  # the parser raises plain Exception, and SymPy any kind
                return None

    return guarded


@_guarded
def same_expression(reference: str, answer: str) -> bool:
    expected, given = _parse(reference), _parse(answer)
    return expected is not None and given is not None and _same(expected, given)


@_guarded
def same_region(reference: list[str], answer: list[str], either: bool) -> bool:
    """Compares `x < 1 or x > 3` with a union of intervals, or `x > 1, x < 3` with their overlap."""
    join = sympy.Union if either else sympy.Intersection
    regions, variables = [], set()
    for parts in (reference, answer):
        parsed: list[Any] = [_parse(re.sub(r"^[a-z] ?\\in ", "", part)) for part in parts]
        variables |= {symbol for part in parsed for symbol in part.free_symbols}
        regions.append(join(*(part if isinstance(part, sympy.Set) else part.as_set() for part in parsed)))
    return len(variables) == 1 and _same(*regions)


@_guarded
def evaluate(text: str) -> Number | None:
    """A real constant's value, to far more digits than anyone rounds to."""
    parsed = _parse(text)
    if not isinstance(parsed, sympy.Expr) or parsed.free_symbols or _too_large(parsed):
        return None
    exact = parsed.doit()
    if exact.is_Rational:
        return Number(Fraction(int(exact.p), int(exact.q)))
    # The factor leaves the digits alone and marks the decimals as never ending.
    return Number(Fraction(str(exact.evalf(_DIGITS))) * (1 + Fraction(1, 3**_DIGITS)))


@lru_cache(maxsize=512)
@_guarded
def _parse(text: str) -> Any:
    # The parser would take 2(\frac{1}{2}) for the mixed number 2½.
    text = re.sub(r"(?<![\w^.])([\d.]+) ?\(", r"\1 \\cdot (", text)
    # As fractions, decimals escape math-verify's rounding to six places.
    text = _DECIMAL.sub(
        lambda number: rf"{{\frac{{{int(number[1] + number[2])}}}{{1{'0' * len(number[2])}}}}}", text
    )
    return latex2sympy(
        text,
        is_real=not should_treat_as_complex(text),
        normalization_config=_NORMALIZATION,
        conversion_config=_CONVERSION,
    )


def _same(expected: Any, given: Any) -> bool:
    if _too_large(expected) or _too_large(given):
        return bool(sympy.srepr(expected, order="none") == sympy.srepr(given, order="none"))
    if _is_scalar(expected) and _is_scalar(given):
        if _differ_numerically(expected, given):
            return False
        # math-verify compares a lone symbol by its name only, so it would miss x = 2x/2.
        if expected.is_Symbol or given.is_Symbol:
            expected, given = expected + 1, given + 1
    if isinstance(expected, sympy.Set) and is_relation(given):
        with suppress(Exception):  # math-verify does this only the other way round
            given = unwrap_fcs(given).as_set()
    # Not `verify`: in the version that ROLL pins it always sets an alarm, which threads cannot.
    if not sympy_expr_eq(expected, given, float_rounding=6, numeric_precision=15):
        return False
    if isinstance(expected, sympy.Eq) and isinstance(given, sympy.Eq):
        # To math-verify, any two equations for which it finds no solution are the same.
        ratio = sympy.simplify((expected.lhs - expected.rhs) / (given.lhs - given.rhs))
        return not ratio.free_symbols or bool(sympy.solve(expected, expected.free_symbols))
    return True


def _is_scalar(value: Any) -> bool:
    return isinstance(value, sympy.Expr) and not value.is_Matrix


@_guarded
def _differ_numerically(expected: Any, given: Any) -> bool:
    """Spares most wrong answers a `simplify`, and catches tiny values, which math-verify takes for zero."""
    names = sorted({str(symbol) for symbol in expected.free_symbols | given.free_symbols})
    one, other = (
        side.evalf(_DIGITS, subs={symbol: 3 + 2 * names.index(str(symbol)) for symbol in side.free_symbols})
        for side in (expected, given)
    )
    # What is left of a sum that cancels to zero has no precision, and proves nothing.
    if any(part._prec < _DIGITS for part in one.atoms(sympy.Float) | other.atoms(sympy.Float)):
        return False
    return bool(abs(one - other) * 10**25 > abs(one) + abs(other))


def _too_large(value: Any) -> bool:
    """Finds towers of powers and huge factorials from the inside out, before anything computes them."""
    for node in sympy.postorder_traversal(value):
        if isinstance(node, sympy.Pow | sympy.exp | sympy.factorial | sympy.binomial):
            size = node.args[-1]
            if size.is_number and size.is_finite is not False and abs(size.evalf(5)) > _LARGEST_EXPONENT:
                return True
    return False
