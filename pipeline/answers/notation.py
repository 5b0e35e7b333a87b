"""Rewrites the many spellings of one answer (LaTeX, Markdown, Unicode, plain text) as plain LaTeX."""

import re
import unicodedata
from functools import lru_cache

from rewardline._pipeline.answers.scripts import fold
from rewardline._pipeline.answers.words import AND, FUNCTIONS, MINUS, OR, PERCENT

_SYMBOLS = str.maketrans(
    {
        **dict.fromkeys("\u2212\u2010\u2011\u2013", "-"),
        **dict.fromkeys('\u200b\u200c\u200d\u2060\ufeff\u201c\u201d"`', ""),
        **dict.fromkeys("\u2044\u2215÷", "/"),
        **dict.fromkeys("\u00d7·⋅\u2217", r" \cdot "),
        **dict.fromkeys("°º", r"^\circ "),
        **dict.fromkeys("≤⩽", r" \le "),
        **dict.fromkeys("≥⩾", r" \ge "),
        "≠": r" \ne ",
        "≈": r" \approx ",
        "±": r" \pm ",
        "∞": r"\infty ",
        "\u222a": r" \cup ",
        "∩": r" \cap ",
        "∈": r" \in ",
        "∅": r"\emptyset ",
        "\u211d": r"\mathbb{R}",
        "√": r"\sqrt ",
        "∛": r"\sqrt[3] ",
        "π": r"\pi ",
        "\u03b1": r"\alpha ",
        "β": r"\beta ",
        "θ": r"\theta ",
        "λ": r"\lambda ",
        "ω": r"\omega ",
    }
)
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ]+")
_SUBSCRIPTS = re.compile("[₀-₉]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_CIRCLED_RUN = re.compile("(?<=[①-⑳])(?=[①-⑳])")
_BRACE = re.compile(r"\\[\\{}]|[{}]")
_TEXT_STYLE = r"text(?:bf|it|rm|sf|tt|normal)?|mbox|mathrm|operatorname|boxed|fbox"
_STYLE = re.compile(rf"\\(?:({_TEXT_STYLE})|math(?:bf|it|sf)|boldsymbol|bm|underline)\s*\{{")
_DELIMITERS = re.compile(r"(?<!\\)(?:\$|\\[()\[\]])")
_LONE_DOLLAR = re.compile(r"([^$]*)(?<!\\)\$(?=\d[^$]*$)")
_ORNAMENT = re.compile("[✅✓✔☑∎🎉🎯👉\ufe0f]|<<[^<>=]{1,100}=[^<>]{1,40}>>")  # the last is GSM8K's calculator
_EMPHASIS = re.compile(r"(?<![\w)}])\*\*|\*\*(?![\w({]|-\d)|__", re.ASCII)
_AMOUNT = r"-?\d[\d,.]*(?: [^\W\d]+){0,4}"

_REWRITES: list[tuple[re.Pattern[str], str]] = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?|\\(?:displaystyle|textstyle|rm|bf)\b", ""),
        (r"\\(?:begin|end)\{(?:aligned|align\*?|gathered|equation\*?)\}|&(?==)", ""),
        (r"\\[dtc]frac", r"\\frac"),
        (r"(\\frac\{[^{}]{1,200}\}) ?([a-zA-Z])", r"\1{\2}"),
        (r"\\[dt]binom", r"\\binom"),
        (r"\\(le|ge)q(?:slant)?(?![a-z])", r"\\\1"),
        (r"<=", r" \\le "),
        (r">=", r" \\ge "),
        (r"\\neq", r"\\ne"),
        (r"\\times(?![a-z])", r"\\cdot"),
        (r"\\varnothing", r"\\emptyset"),
        (r"\\[lc]?dots[bc]?", r"\\cdots"),
        (rf"\\?%| ?{PERCENT}", r"\\%"),
        (r"\^ ?\{ ?\\circ ?\}|\^ \\circ|\\(?:text)?degree\b", r"^\\circ"),
        (r"(?<=\d)(?:\{,\}|,\\! ?|\\,)(?=\d{3}(?!\d))", ""),
        (r"(?<=\d)\{,\}(?=\d)", "."),
        (rf"^ ?(-?)\\\$ ?({_AMOUNT})[ .]*$|^({_AMOUNT}) ?\\\$[ .]*$", r"\1\2\3 dollars"),
        (rf"^ ?(-?)€ ?({_AMOUNT})[ .]*$|^({_AMOUNT}) ?€[ .]*$", r"\1\2\3 euros"),
        (r"(?<=\d) ?¢", " cents"),
        (r"\\[!$]|[€£¥₹₩₽¢]|\\(?:euro|pounds)\b", ""),
        (r"(?<!\\)\\[,;: ]|~|\\q?quad(?= *[a-zA-Z]{2})", " "),
        (r"\\q?quad|\n", ", "),
        (OR, " or "),
        (AND, " and "),
        (r"\s+", " "),
        (r",(?: ?,)+", ","),
        (r"(?<![\d.])(\d+) (\d+)/(\d+)(?![\d.])", r"\1\\frac{\2}{\3}"),
        (r"(?<=\d) x (?=\d)", r" \\cdot "),
        (r"(?i)^ ?(?:the )?(?:final )?answer ?(?:is)?:? ", ""),
        (rf"{MINUS} (?=[\d\\])", "-"),
        (r"(^|\\cup|\\in|=) ?\](?=[^\[\]]+[,;])", r"\1 ("),  # the French ]0, 1[
        (r"([,;][^\[\],;]{1,100})\[(?= ?(?:$|\\cup))", r"\1)"),
        (r"(?<=\d) \(([a-z]{4,20})\)", r" \1"),
        (r"\*\*", "^"),
        (rf"(?<![\\a-zA-Z])(pi|{FUNCTIONS})(?=[ _^]?[(\d{{\\]|(?<=pi)\b| [a-z]\b|_)", r"\\\1"),
        (r"(?<![\\a-zA-Z])(?i:infinity|inf)\b", r"\\infty"),
        # TeX reads 2^10 as 2^{1}0, but no one who writes it means that.
        (r"\^ ?(-?\d+(?:\.\d+)?)", r"^{\1}"),
        (r"(\\sqrt(?:\[\d\])?) ?(\d+(?:\.\d+)?)", r"\1{\2}"),
        (r"(?<=\d) ?(?:\^\{ ?(?:st|nd|rd|th) ?\}|(?:st|nd|rd|th)\b)", ""),
    ]
]
_PARENTHESIZED_ARGUMENT = re.compile(r"(\\sqrt(?:\[\d\])?|\^) ?\(((?:[^()]|\([^()]*\)){1,200})\)")
_NESTED_LIST = re.compile(r"((?:\w ?= ?)?)\[ ?\[([^\[\]()]+(?:\] ?, ?\[[^\[\]()]+)+)\] ?\]")
_SPACED_NUMBER = re.compile(r"(?<!\d )(?<![\d.])[1-9]\d{0,2}(?: \d{3})+(?![\d/])")
_LIST_TOKEN = re.compile(r"\\begin\b|\\end\b|\\\\|[(\[{]|[)\]}]|[,;]|\b(?:and|or)\b")
_GROUPED_NUMBER = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")


@lru_cache(256)  # a group repeats its reference, and most of its answers
def normalize(text: str) -> str:
    text = _from_unicode(fold(text).strip())
    if "\\begin" not in text.replace("\\\\begin", ""):
        text = re.sub(r"\\\\(?=[a-zA-Z]{2}|[{}%])", r"\\", text)  # escaped once too often
    text = unwrap_styles(strip_markup(text))
    if "\\begin" in text:
        text = text.replace("\n", " ")
    text = re.sub(r"[^\S\n]+", " ", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _SPACED_NUMBER.sub(lambda number: number[0].replace(" ", ""), text)
    text = _PARENTHESIZED_ARGUMENT.sub(r"\1{\2}", text).lstrip(" ,").rstrip(" .,;")
    if rows := _NESTED_LIST.fullmatch(text):
        cells = re.sub(r"\] ?, ?\[", r" \\\\ ", rows[2]).replace(",", " &")
        return rf"{rows[1]}\begin{{pmatrix}}{cells}\end{{pmatrix}}"
    return text.strip("*") if text.startswith("*") else text


def strip_markup(text: str) -> str:
    """Drops maths delimiters and Markdown emphasis, but not the power in `2**3` or the sign in `$5`."""
    if lone := _LONE_DOLLAR.match(text):
        text = rf"{lone[1]}\${text[lone.end() :]}"
    text = re.sub(r"(?<![\w)}])\*\*([^*\n]{1,200})\*\*", r"\1", text, flags=re.ASCII)
    text = _ORNAMENT.sub("", text)
    return _DELIMITERS.sub("", _EMPHASIS.sub("", text))


def closing_braces(text: str) -> dict[int, int | None]:
    """Maps the position of each `{` to that of its `}`, in one pass."""
    closing: dict[int, int | None] = {}
    opened: list[int] = []
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            opened.append(brace.start())
            closing[brace.start()] = None
        elif brace[0] == "}" and opened:
            closing[opened.pop()] = brace.start()
    return closing


def split_list(text: str) -> list[str]:
    """Splits at the commas, semicolons, `and`s and `or`s that are outside all brackets."""
    in_numbers = {at for number in _GROUPED_NUMBER.finditer(text) for at in range(*number.span())}
    parts, start, depth = [], 0, 0
    for token in _LIST_TOKEN.finditer(text):
        if token[0] in ("(", "[", "{", "\\begin"):
            depth += 1
        elif token[0] in (")", "]", "}", "\\end"):
            depth = max(depth - 1, 0)
        elif depth == 0 and token.start() not in in_numbers:
            parts.append(text[start : token.start()])
            start = token.end()
    parts.append(text[start:])
    return [part.strip() for part in parts if part.strip()]


def inside(text: str, opening: str, closing: str) -> str | None:
    """The content of the brackets, if this one pair spans the whole text."""
    if not (text.startswith(opening) and text.endswith(closing)):
        return None
    content, depth = text[len(opening) : -len(closing)], 0
    for character in content:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return None
    return content.strip()


def drop_thousands_separators(text: str) -> str:
    return _GROUPED_NUMBER.sub(lambda number: number[0].replace(",", ""), text)


def _from_unicode(text: str) -> str:
    if not text.isascii():
        # NFKC alone would turn 2² into 22 and 1½ into 11/2.
        text = _SUPERSCRIPTS.sub(lambda run: f"^{{{_fold(run[0])}}}", text)
        text = _SUBSCRIPTS.sub(lambda run: f"_{{{_fold(run[0])}}}", text)
        text = _VULGAR_FRACTION.sub(
            lambda fraction: r"\frac{" + _fold(fraction[0]).replace("\u2044", "}{") + "}", text
        )
        text = re.sub("[㎟-㎦]", lambda unit: f" {_fold(unit[0])[:-1]}^{_fold(unit[0])[-1]}", text)
        text = _fold(_CIRCLED_RUN.sub(", ", text).translate(_SYMBOLS))
    return text.translate(_SYMBOLS)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def unwrap_styles(text: str) -> str:
    closing = closing_braces(text)
    edits: list[tuple[int, int, str]] = []
    for style in _STYLE.finditer(text):
        end = closing.get(style.end() - 1)
        if end is not None:
            # Spaces keep `5\text{m}`, a length, apart from `5m`, a product.
            gap = " " if style[1] else ""
            edits += [(*style.span(), gap), (end, end + 1, "" if text.startswith("^", end + 1) else gap)]
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]
