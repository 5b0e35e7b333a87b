"""Jinja, and how the pages write numbers, links and users' text."""

import math
import re
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse

from rewardline._pipeline.common.json_values import sanitize_text, shortened
from rewardline._pipeline.viewer import charts
from rewardline._pipeline.viewer.transcripts import readable

PAGES = files(__package__).joinpath("pages")
SHADES = 5


def url(path: str, **parameters: Any) -> str:
    """Relative, so that the site also works under a proxy's prefix."""
    return f"{path}?{query(parameters)}"


def query(parameters: dict[str, Any]) -> str:
    return urlencode({key: value for key, value in parameters.items() if value is not None})


def known(value: Any) -> bool:
    return value is not None and value == value


def number(value: Any, unit: str = "") -> str:
    if not known(value):
        return "\u2013"
    if unit == "share":
        return f"{value * 100:.{3 if value >= 0.1 else 2}g}%"
    if unit == "seconds":
        if 0 < value < 1:
            return f"{number(value * 1000)} ms"
        return (
            f"{value / 3600:.3g} h"
            if value >= 7200
            else f"{value / 60:.3g} min"
            if value >= 120
            else f"{value:.3g} s"
        )
    value = 0 if abs(value) < 1e-12 else value
    text = f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:.3g}"
    return (f"+{text}" if unit == "signed" and value > 0 else text).replace("-", "\u2212")


def tick(value: float, unit: str) -> str:
    """Short enough for an axis, and exact enough that no two are the same."""
    if unit in ("share", "seconds"):
        return number(value, unit)
    for size, letter in ((1e15, ""), (1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return (
                f"{value / min(size, 1e3 if letter == 'k' else size):.4g}{letter}"
                if letter
                else f"{value:.2g}"
            )
    return f"{value:.5g}".replace("-", "\u2212")


def shade(value: float | None, low: float, high: float) -> str:
    """The class of a reward's square."""
    if value is None:
        return "masked"
    share = (value - low) / (high - low) if high > low else 0.5
    return f"shade{min(SHADES - 1, max(0, math.floor(share * SHADES)))}"


def sign(value: Any) -> str:
    return "" if not known(value) or abs(value) < 1e-12 else "up" if value > 0 else "down"


def highlighted(text: str, wanted: str | None) -> Markup:
    pieces = re.split(f"({re.escape(wanted)})", text, flags=re.IGNORECASE) if wanted else [text]
    return Markup().join(
        Markup("<mark>{}</mark>").format(each) if at % 2 else each for at, each in enumerate(pieces)
    )


def with_code(text: str) -> Markup:
    """Our own messages put names in backticks."""
    pieces = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(each) if at % 2 else each for at, each in pieces)


_environment = Environment(
    loader=FunctionLoader(lambda name: PAGES.joinpath(name).read_text("utf-8")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals.update(url=url, frame=charts)
_environment.tests.update(known=known)
_environment.filters.update(
    {
        each.__name__: each
        for each in (number, tick, shade, sign, highlighted, with_code, query, readable, shortened)
    }
)


def page(name: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(sanitize_text(_environment.get_template(f"{name}.html").render(values)), status)
