"""Where a model's reasoning and special tokens are in its text. Policies and judges are read alike."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from pydantic import Field

from rewardline._pipeline.common.sections import Section

THINK, END_THINK = "<think>", "</think>"

# Patterns for the mark that opens reasoning and the one that closes it. They may hold no capturing group.
REASONING = (
    *(
        (rf"<(?i:{tag})\s*+>", rf"</(?i:{tag})\s*+>")
        for tag in ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think", "longcat_think")
    ),
    (r"\[(?i:think)\]", r"\[/(?i:think)\]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    ("<unused94>thought", "<unused95>"),  # MedGemma
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Command
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"<\|think\|>", r"<\|content\|>"),  # Solar Open
    (r"<\|im_start\|>think", r"<\|im_start\|>answer"),  # s1
    (r"\[unused16\]", r"\[unused17\]"),  # Pangu
    (r"(?<![^\n])Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),  # Apriel
    (r"(?:\A|(?<=\A\s))Here is my thought process:", "Here is my response:"),  # Granite
    # gpt-oss speaks only in its final channel. Decoding without special tokens leaves the last pair.
    (
        r"<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?",
        r"<\|channel\|>final[^<]{0,20}(?:<\|constrain\|>\w{1,20})?<\|message\|>",
    ),
    (r"\Aanalysis(?=[\w\\$(])", "assistantfinal"),
)

# Every mark above and token below starts with one of these.
_STARTS = ("<", "[", "◁", "Here ", "analysis", "assistantfinal")

# This is also plain English, so it ends only reasoning that its own opening mark began.
_ONLY_IF_OPENED = "Here is my response:"

# Tokens that end a turn or pad a sequence. GLM ends its turn with the next speaker's.
END_TOKENS = (
    *("<|end|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|user|>", "<|observation|>"),
    *("</s>", "<eos>", "<end_of_turn>", "<turn|>", "<seed:eos>", "[|endofturn|]", "[EOS]", "[e~["),
    *("</longcat_s>", "<|plamo:op|>", "[unused10]", "[END FINAL RESPONSE]"),
    *("<pad>", "[PAD]", "<seed:pad>", "<unk>"),
)
_TOKEN = r"<[|\uff5c][\w\u2581:]{3,40}[|\uff5c]>"
_TURN = "(?:im|role|assistant|turn|message|text|sentence)"
# Others are known by a word in their name. <|end_of_solution|> is none of them, as a format may ask for it.
_NAMED_END_TOKEN = (
    rf"(?={_TOKEN})..(?:[^\W_]++[_\u2581:]|\u2581)*?"
    rf"(?i:pad(?:ding)?|eo[stm]|unk|reserved|place.?holder|end.?of.?{_TURN}|{_TURN}.end)(?![a-z])[^>]*+>"
    r"|<(?:SPECIAL|extra_id)_\d{1,4}>"
)
# Beside a quote a token is text, as in a program about chat templates.
_OTHER_TOKEN = re.compile(rf"""(?<![`'"]){_TOKEN}(?![`'"])""")
# How chat templates and plain-text prompts start the model's turn.
_MODELS_TURN = re.compile(
    r"\bAssistant:|(?:^|[>\]])(?i:assistant|model)(?=[:\n<]|\Z)|<[|\uff5c](?i:assistant)[|\uff5c]>|\[/INST\]",
    re.MULTILINE,
)

MarkText = Annotated[str, Field(pattern=r"\S", max_length=100)]


class Marks(Section):
    """A rubric's additions to the tables, as plain text."""

    reasoning: tuple[tuple[MarkText, MarkText], ...] = Field((), max_length=16)
    end: tuple[MarkText, ...] = Field((), max_length=16)

    def final_text(self, text: str) -> str:
        """The text without reasoning and special tokens. It is empty if the reasoning never ends."""
        if not _starts_in(text, self):
            return text
        kept: list[str] = []
        start = 0
        for opening, closing in self._blocks(text):
            if closing is None:
                return ""
            # With no opening mark, the prompt opened it: all so far is reasoning.
            kept = [*kept, text[start : opening.start()]] if opening else []
            start = closing.end()
        spoken = self.without_end_tokens(_joined([*kept, text[start:]]))
        spoken = _OTHER_TOKEN.sub(" ", spoken) if "<" in spoken else spoken
        return text if spoken == text else spoken.strip()

    def reasoning_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where each stretch of reasoning starts and ends, with its marks."""
        for opening, closing in self._blocks(text):
            yield opening.start() if opening else 0, closing.end() if closing else len(text)

    def without_end_tokens(self, text: str) -> str:
        """The text without the end and padding tokens that close it."""
        runs = list(_matches(_patterns(self).end_tokens, text, self))
        return text[: runs[-1].start()] if runs and runs[-1].end() == len(text) else text

    def unclosed(self, text: str) -> str:
        """The mark that opens reasoning which is still going on at the end of the text, if there is one."""
        return next((opening[0] for opening, closing in self._blocks(text) if opening and not closing), "")

    def opened_by(self, prompt: str) -> str:
        """The mark of reasoning that a prompt leaves open. One before the model's turn may be a mention."""
        if not _starts_in(prompt, self):
            return ""
        if turn := max((found.end() for found in _MODELS_TURN.finditer(prompt)), default=0):
            begun = prompt[turn:].lstrip()
            # After a word, as in "use <think> tags", it is a mention even here.
            if (mark := self.unclosed(begun)) and not re.search(r"\w \Z", begun.rpartition(mark)[0]):
                return mark
        last = max(self.find(prompt), key=re.Match.start, default=None)
        if last is None or not self.opens(last):
            return ""
        before, after = prompt[: last.start()], prompt[last.end() :]
        on_its_own_line = not turn and before.endswith("\n") and after.startswith("\n")
        return last[0] if on_its_own_line or not after.strip() else ""

    def find(self, text: str) -> Iterator[re.Match[str]]:
        """Every mark that opens or closes reasoning."""
        return _matches(_patterns(self).reasoning, text, self)

    @staticmethod
    def opens(mark: re.Match[str]) -> bool:
        return bool((mark.lastindex or 0) % 2)

    def _blocks(self, text: str) -> Iterator[tuple[re.Match[str] | None, re.Match[str] | None]]:
        """Each stretch of reasoning as its two marks. Inside one, only its own closing mark counts."""
        opening = None
        for mark in self.find(text):
            if text[mark.start() - 1 : mark.start()] == text[mark.end() : mark.end() + 1] == "`":
                continue
            if opening is None and self.opens(mark):
                opening = mark
            elif (mark.lastindex or 0) - 1 == opening.lastindex if opening else mark[0] != _ONLY_IF_OPENED:
                yield opening, mark
                opening = None
        if opening:
            yield opening, None


DEFAULT_MARKS = Marks()


def _joined(pieces: list[str]) -> str:
    """A `1` before some reasoning and a `2` after it are not 12."""
    pieces = [piece for piece in pieces if piece]
    return "".join(
        f"\n{piece}" if before[-1:].isalnum() and piece[0].isalnum() else piece
        for before, piece in zip(["", *pieces], pieces, strict=False)
    )


@dataclass(frozen=True)
class _Patterns:
    reasoning: re.Pattern[str]
    """Group 2k + 1 opens the pair k, and the next group closes it."""
    end_tokens: re.Pattern[str]
    starts: tuple[str, ...]


@cache
def _patterns(marks: Marks) -> _Patterns:
    pairs = [*((re.escape(opening), re.escape(closing)) for opening, closing in marks.reasoning), *REASONING]
    ends = "|".join([*map(re.escape, marks.end + END_TOKENS), _NAMED_END_TOKEN])
    return _Patterns(
        re.compile("|".join(f"({mark})" for pair in pairs for mark in pair)),
        # Whatever token follows the end is padding.
        re.compile(rf"(?:{ends})\s*+(?:(?:{ends}|{_TOKEN})\s*+)*+"),
        (*_STARTS, *marks.end, *(mark for pair in marks.reasoning for mark in pair)),
    )


def _starts_in(text: str, marks: Marks) -> list[str]:
    return [start for start in _patterns(marks).starts if start in text]


def _matches(pattern: re.Pattern[str], text: str, marks: Marks) -> Iterator[re.Match[str]]:
    """As `finditer`, but it tries only where a mark can start, which is many times quicker."""
    places = []
    for start in _starts_in(text, marks):
        at = -1
        while (at := text.find(start, at + 1)) >= 0:
            places.append(at)
    end = 0
    for at in sorted(places):
        if at >= end and (found := pattern.match(text, at)):
            end = found.end()
            yield found
