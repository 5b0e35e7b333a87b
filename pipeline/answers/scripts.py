"""Writing systems: which characters make words, and one spelling for digits and punctuation."""

import re
import unicodedata

# For use inside a character class. Greek is in none of them, since its letters are maths.
LATIN = "a-zA-Z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u1e00-\u1eff"
ALPHABETS = f"{LATIN}\u0400-\u0dff"  # up to Sinhala, by way of Cyrillic, Arabic and Devanagari
UNSPACED = "\u0e00-\u0eff\u3005\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3"  # Thai, CJK
WORD = rf"[{ALPHABETS}]++|[{UNSPACED}]++"

_PUNCTUATION = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width forms
    | dict.fromkeys("\uff0c\u3001\u060c", ", ")
    | dict.fromkeys("\u3002\uff01\u0964", ". ")
    | dict.fromkeys("\uff1f\u061f", "? ")
    | dict.fromkeys("\u00a0\u2009\u202f\u3000「」『』«»", " ")
    | {"\uff08": " (", "【": "[", "】": "]", "\u066b": ".", "\u066c": ",", "\u066a": "%"}
)
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_EDGE = re.compile(rf"(?<=[{UNSPACED}])(?=[!#-&+\-/-9<-Z\\a-z(])|(?<=[$%)0-9A-Za-z°²³])(?=[{UNSPACED}])")
_FRACTION = re.compile(r"(?<!\d)(\d{1,9}) (?:分之|分の|분의) (\d{1,9})")
_PERCENT = re.compile(r"百分之 ([\d.]{0,12}\d)")


def fold(text: str) -> str:
    """ASCII digits and punctuation, and spaces around the numbers in scripts that write none."""
    if text.isascii():
        return text
    text = _OTHER_DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0])), text.translate(_PUNCTUATION))
    return _PERCENT.sub(r" \1%", _FRACTION.sub(r"\2/\1", _EDGE.sub(" ", text)))
