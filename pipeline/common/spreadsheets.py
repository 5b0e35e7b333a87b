"""Text in a CSV cell, so that a spreadsheet does not run it and we can read it back."""

import re

# What a spreadsheet would run. Some look past white space, or take the full-width signs too.
# Text that only looks escaped is escaped again, or it would lose its quote on the way back.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def escaped(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
