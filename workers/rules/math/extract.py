"""Finds a completion's one final answer. The reference's value plays no part in choosing it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from workers.rules.math.notation import closing_braces, strip_markup
from workers.rules.math.statements import has_prose, opens_with_value, stated_value
from workers.rules.math.words import HEDGE

# Every look at the text is bounded by these, which keeps degenerate output cheap.
LONGEST_ANSWER = 2000
_MOST_MARKS = 64
_NEARBY = 120

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?![a-zA-Z])\s{0,8}")
_TAG = re.compile(r"<(/?)(?:final_)?answer>", re.I)
_PHRASE = re.compile(
    r"(?P<hashes>(?<!#)####(?!#))"
    r"|(?P<initial>^[ *]{0,4}A[ *]{0,3}:)"
    r"|(?P<label>(?i:\bfinal answer(?: to (?:the|this|your) \w{1,12})?"
    r"[ *_}]{0,4}(?:is\b[ *]{0,3}:?|[:=]|(?<= )- |$)"
    r"|\banswer[ *_}]{0,4}[:=]|^[ #*]{0,8}answer[ *]{0,4}$)|答案[是为:\uff1a]{1,2})"
    r"|(?P<aside>(?i:\b(?:answer(?: to (?:the|this|your) \w{1,12})?|correct (?:option|choice)) "
    r"(?:is|(?:would|should|must|will) be)\b[ *]{0,3}:?))",
    re.M,
)
_SENTENCE_TOKEN = re.compile(
    r"(?P<block>\$\$.*?\$\$|\\\[.*?\\\]|\\begin\{(?P<name>\w+)\}.*?\\end\{(?P=name)\})"
    r"|(?<![ap]\.m)(?<!\bsq)[.?](?=[*$]{0,2}(?:\s|[A-Z][a-z]))|(?<=[a-z])!(?=\s)|[\n。]",
    re.S,
)
_BULLET = re.compile(r"^[ \t]*(?:[-*•]|\d[.)]) +(?=\S)", re.M)
_END_OF_TEXT = re.compile(r"<\|\w{1,20}\|>|</s>")
_CORRECTION = re.compile(r"\b(?:no|wait|actually|rather|instead|wrong|mistake|correction|sorry)\b", re.I)
_WITHDRAWAL = re.compile(
    r"[^\w]{0,12}(?:(?:no|but|wait|hmm|actually|oops)\W{1,4}){0,3}"
    r"(?:(?:(?:that|this|which|it)(?: answer)?(?: is| was|['\u2019]s)|is) "
    r"(?:wrong|incorrect|not (?:right|correct|the answer))|I made (?:a mistake|an error)|scratch that)"
    r"|[^\w]{0,12}(?:no,? wait|wait,? no)\b",
    re.I,
)
_PERCENT_SIGN = re.compile(r"[$ ]{0,3}(?:\\\) ?)?(?:\\?%|percent\b)")
_ALTERNATIVE_AFTER = re.compile(r"[ ,(]*or (?:(?:maybe|perhaps|possibly|else) )?(.+)", re.I)
_ALTERNATIVE_BEFORE = re.compile(r"(?<![\w/^{}.])(-?\d[\d.]*|\(?[A-J]\)?) or +$")


@dataclass(frozen=True)
class Found:
    value: str
    statement: str  # the value with the words around it, for references that are words


@dataclass(frozen=True)
class _Mark:
    kind: str
    start: int
    end: int
    found: Found | None  # None: the marker is there, and its answer is cut off or denied


def final_answer(completion: str, parts: int = 1) -> Found | None:
    """`parts` is how many values the question wants; that many boxes are read as one list."""
    text = _END_OF_TEXT.sub("", completion).replace("\r", "").strip()
    marks = _marks(text, parts)
    return _last_marked(text, marks, parts) if marks else _conclusion(text)


def marked_answer(text: str) -> Found | None:
    marks = _marks(text, parts=1)
    return _last_marked(text, marks, parts=1) if marks else None


def _marks(text: str, parts: int) -> list[_Mark]:
    """Markers in order. A tag hides the markers inside it, and a box hides the phrase that leads to it."""
    marks = _tags(text, parts)
    for candidates in (_boxes(text), _phrases(text)):
        marks += [
            mark
            for mark in candidates
            if not any(mark.start < other.end and other.start < mark.end for other in marks)
        ]
    return sorted(marks, key=lambda mark: mark.start)


def _last_marked(text: str, marks: list[_Mark], parts: int) -> Found | None:
    last = marks[-1]
    if last.found is None:
        return None
    if withdrawal := _WITHDRAWAL.match(text, last.end):
        rest = text[withdrawal.end() :]
        return _conclusion(rest) if re.search(r"\d", rest) else None
    together = [last]
    for later, earlier in pairwise(reversed(marks)):
        if earlier.kind != later.kind or not _offers_both(text[earlier.end : later.start]):
            break
        together.insert(0, earlier)
    if len(marks) == parts and all(mark.kind == "box" for mark in marks):
        together = marks
    values = [mark.found.value for mark in together if mark.found]
    if last.kind in ("box", "tag"):
        values = _alternative_before(text, together[0].start) + values
    values = list(dict.fromkeys(values + _alternative_after(text, last.end)))
    if len(values) == 1:
        return last.found
    listed = ", ".join(values)
    return Found(listed, listed) if len(listed) <= LONGEST_ANSWER else None


def _offers_both(gap: str) -> bool:
    """Whether the text between two answers lists them, where it might have replaced the first."""
    if len(gap) > _NEARBY or _CORRECTION.search(gap):
        return False
    gap = strip_markup(gap)
    if HEDGE.search(gap) and not re.search(r"\b(?:so|thus|therefore|hence)\b", gap, re.I):
        return True
    if re.fullmatch(r" (?:\(\w+\)|\w+), ", gap):  # a noun or a remark on the first answer
        return True
    gap = re.sub(r"\\text|\\q?quad|\b(?:and|the|my)\b|\b[a-z](?:_\w+)? ?=|\d[.)] ", "", gap, flags=re.I)
    return re.search(r"[\w=]", gap) is None


def _alternative_before(text: str, start: int) -> list[str]:
    other = _ALTERNATIVE_BEFORE.search(strip_markup(text[max(start - _NEARBY, 0) : start]))
    return [other[1]] if other else []


def _alternative_after(text: str, end: int) -> list[str]:
    following = strip_markup(text[end : end + _NEARBY]).lstrip(". \n")
    other = _ALTERNATIVE_AFTER.match(following[: _sentence_end(following)])
    # With a unit, as in `120 or 2 hours`, it says the same thing again.
    return [other[1].rstrip(").")] if other and not has_prose(other[1]) else []


def _tags(text: str, parts: int) -> list[_Mark]:
    tags = list(_TAG.finditer(text))[-2 * _MOST_MARKS :]
    marks = []
    for opening, closing in pairwise(tags):
        if not opening[1] and closing[1]:
            content = text[opening.end() : closing.start()].strip()
            inner = _marks(content, parts)
            found = _last_marked(content, inner, parts) if inner else _conclusion(content, marked=True)
            marks.append(_Mark("tag", opening.start(), closing.end(), found))
    if tags and not tags[-1][1]:
        marks.append(_Mark("tag", *tags[-1].span(), None))
    return marks


def _boxes(text: str) -> Iterator[_Mark]:
    boxes = list(_BOX.finditer(text))[-_MOST_MARKS:]
    closing = closing_braces(text) if boxes else {}
    covered = 0
    for box in boxes:
        if box.start() < covered:
            continue
        start = box.end()
        if text.startswith("{", start):
            end = closing.get(start)
            content = text[start + 1 : end].strip() if end else None
        else:
            bare = re.match(r"-?\d+(?:\.\d+)?|[A-J]\b", text[start : start + _NEARBY])
            if not bare and start < len(text):
                continue
            end, content = (start + bare.end() - 1, bare[0]) if bare else (None, None)
        if end is None or content is None or len(content) > LONGEST_ANSWER:
            yield _Mark("box", box.start(), start, None)
        elif content:  # an empty box repeats the instruction
            covered = end + 1
            if _PERCENT_SIGN.match(text, covered) and "%" not in content:
                content += r"\%"
            denied = re.search(r"(?:\bnot|n't be) [$\\(]*$", text[max(box.start() - 12, 0) : box.start()])
            yield _Mark("box", box.start(), covered, None if denied else Found(content, content))


def _phrases(text: str) -> Iterator[_Mark]:
    for phrase in list(_PHRASE.finditer(text))[-_MOST_MARKS:]:
        kind = phrase.lastgroup or ""
        window = text[phrase.end() : phrase.end() + LONGEST_ANSWER]
        lead = re.match(r"(?: ?[*_}]+(?=\s|$))?[\s:]*", window)
        rest = window[lead.end() if lead else 0 :]
        length = _statement_length(rest)
        if length == LONGEST_ANSWER - len(window) + len(rest):
            yield _Mark(kind, *phrase.span(), None)
            continue
        statement, after = rest[:length].strip(), rest[length:]
        end = phrase.end() + len(window) - len(after)
        if not strip_markup(rest).strip():
            if kind != "hashes":
                yield _Mark(kind, phrase.start(), end, None)
        elif _gives_an_answer(phrase, statement, after):
            statement = _unbullet(statement)
            value = stated_value(statement, marked=True)
            yield _Mark(kind, phrase.start(), end, Found(value, statement) if value else None)


def _gives_an_answer(phrase: re.Match[str], statement: str, after: str) -> bool:
    """Tells an answer from a heading, a list of options, or a remark about the answer."""
    kind, is_final = phrase.lastgroup, "final" in phrase[0].lower()
    before = phrase.string[max(phrase.start() - _NEARBY, 0) : phrase.start()]
    is_last = not after.strip(" .*\n")
    if kind == "hashes":
        numbered_heading = re.fullmatch(r"\**\d+", statement) and re.match(r"\. +[\w*]", after)
        return not numbered_heading and (opens_with_value(statement) or (is_last and " " not in statement))
    if kind == "initial":
        return is_last or (opens_with_value(statement) and not re.match(r"\W*B\W{0,3}:", after))
    if kind == "aside":
        supposed = re.search(r"\b(?:if|whether|suppose|unless)\b[^.\n]*$", before, re.I)
        is_remark = re.search(
            r"correct|right|verified|confirmed|valid|consistent|reasonable|unique", statement
        )
        one_word = is_last and len(statement.split()) <= 2 and not is_remark
        return not supposed and (opens_with_value(statement) or one_word)
    if re.search(r"\b(?:check|verify|confirm|test)\w* (?:the|our|this|my) $", before, re.I):
        return False
    # `Answer:` may head the whole working, which then ends in the answer.
    return is_final or opens_with_value(statement) or not re.search(r"\d", after)


def _statement_length(text: str) -> int:
    """One sentence, and the lines of bare values under it, which list further answers."""
    end = _sentence_end(text)
    if text[:end].rstrip(" *").endswith(":"):
        end = len(text) - len(text[end:].lstrip())
        end += _sentence_end(text[end:])
    while line := re.match(r"\n([^\n]+)", text[end:]):
        is_bare = re.search(r"\d|^\W*[A-J]\W*$", line[1]) and not has_prose(line[1])
        if not is_bare or re.search(r"[:<#]|\d ?=", line[1]):
            break
        end += line.end()
    return end


def _sentence_end(text: str) -> int:
    for token in _SENTENCE_TOKEN.finditer(text):
        if not token["block"]:
            return token.start()
    return len(text)


def _unbullet(text: str) -> str:
    return _BULLET.sub("", text) if len(_BULLET.findall(text)) > 1 else text


def _conclusion(text: str, *, marked: bool = False) -> Found | None:
    """Without a marker: the text if it is only an answer, or else what its closing sentence states."""
    whole = len(text) <= LONGEST_ANSWER
    text = _unbullet(text[-LONGEST_ANSWER:])
    is_working = "\n" in text and "=" in text and "\\begin" not in text
    if whole and not is_working and not has_prose(text):
        value = stated_value(text, marked=marked)
        return Found(value, value) if value else None
    sentences = _sentences(text)[0 if whole else 1 :]
    if len(sentences) > 1 and _is_courtesy(sentences[-1]):
        sentences.pop()
    if not sentences or sentences[-1].endswith("?"):
        return None
    statement = sentences.pop()
    while sentences and _continues_guess(sentences[-1], statement):
        statement = f"{sentences.pop().rstrip('.')} or {statement}"
    alone = whole and not sentences
    value = stated_value(statement, marked=marked and alone)
    if value is None or (not alone and value == strip_markup(statement).rstrip(". ") and has_prose(value)):
        return None
    return Found(value, statement)


def _is_courtesy(sentence: str) -> bool:
    """A finished sentence without maths, such as "Hope this helps!"."""
    has_maths = re.search(r"[\d\\]|\b[B-H]\b|\bA\b(?! [a-z])", sentence)
    return sentence.endswith((".", "!")) and not has_maths and not _WITHDRAWAL.match(sentence)


def _continues_guess(earlier: str, later: str) -> bool:
    if not has_prose(earlier) and "=" not in earlier and re.search(r"\w", earlier):
        return True
    return bool(HEDGE.search(later) and (HEDGE.search(earlier) or HEDGE.match(later)))


def _sentences(text: str) -> list[str]:
    ends = [token.end() for token in _SENTENCE_TOKEN.finditer(text) if not token["block"]]
    pieces = (text[start:end].strip() for start, end in pairwise([0, *ends, len(text)]))
    return [piece for piece in pieces if re.search(r"\w", piece)]
