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
    # gpt-oss speaks only in its final channel. Decoding without special tokens leaves the last pair.
    (
        r"<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?",
        r"<\|channel\|>final[^<]{0,20}(?:<\|constrain\|>\w{1,20})?<\|message\|>",
    ),
    (r"\Aanalysis(?=[\w\\$(])", "assistantfinal"),
)

# Tokens that end a turn or pad a sequence. GLM ends its turn with the next speaker's.
END_TOKENS = (
    *("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|eot|>", "<|eom|>"),
    *("<|end|>", "<|return|>", "<|call|>", "<|user|>", "<|observation|>", "<|END_OF_TURN_TOKEN|>", "<|eos|>"),
    *("</s>", "<eos>", "<end_of_turn>", "<turn|>", "<seed:eos>", "[|endofturn|]", "[EOS]", "[e~["),
    *(
        "<pad>",
        "[PAD]",
        "<|pad|>",
        "<|padding|>",
        "<|vision_pad|>",
        "<|finetune_right_pad_id|>",
        "<seed:pad>",
    ),
    *("<\uff5cend\u2581of\u2581sentence\uff5c>", "<\uff5c\u2581pad\u2581\uff5c>"),
)
_RESERVED_TOKEN = r"<\|reserved_special_token_\d{1,3}\|>"
# Any other is known by its shape, <|name|>. Beside a quote it is text, as in a program about chat templates.
_OTHER_TOKEN = r"""(?<![`'"])<[|\uff5c][\w\u2581]{3,40}[|\uff5c]>(?![`'"])"""

MarkText = Annotated[str, Field(pattern=r"\S", max_length=100)]


class Marks(Section):
    """A rubric's additions to the tables, as plain text."""

    reasoning: tuple[tuple[MarkText, MarkText], ...] = Field((), max_length=16)
    end: tuple[MarkText, ...] = Field((), max_length=16)

    def final_text(self, text: str) -> str:
        """The text without reasoning and special tokens. It is empty if the reasoning never ends."""
        kept: list[str] = []
        start = 0
        for opening, closing in self._blocks(text):
            if closing is None:
                return ""
            # With no opening mark, the prompt opened it: all so far is reasoning.
            kept = [*kept, text[start : opening.start()]] if opening else []
            start = closing.end()
        spoken = self.without_end_tokens(_joined([*kept, text[start:]]))
        spoken = _patterns(self).other_tokens.sub(" ", spoken)
        return text if spoken == text else spoken.strip()

    def without_end_tokens(self, text: str) -> str:
        """The text without the end and padding tokens that close it."""
        runs = list(_patterns(self).end_tokens.finditer(text))
        return text[: runs[-1].start()] if runs and runs[-1].end() == len(text) else text

    def unclosed(self, text: str) -> str:
        """The mark that opens reasoning which is still going on at the end of the text, if there is one."""
        return next((opening[0] for opening, closing in self._blocks(text) if opening and not closing), "")

    def opening_at_end(self, text: str) -> str:
        """The opening mark with which the text ends, if it does. One further up may be a mere mention."""
        text = text.rstrip()
        marks = list(_patterns(self).reasoning.finditer(text, max(0, len(text) - 200)))
        last = marks[-1] if marks else None
        return last[0] if last and last.end() == len(text) and (last.lastindex or 0) % 2 else ""

    def _blocks(self, text: str) -> Iterator[tuple[re.Match[str] | None, re.Match[str] | None]]:
        """Each stretch of reasoning as its two marks. Inside one, only its own closing mark counts."""
        opening = None
        for mark in _patterns(self).reasoning.finditer(text):
            number = mark.lastindex or 0
            if text[mark.start() - 1 : mark.start()] == text[mark.end() : mark.end() + 1] == "`":
                continue
            if opening is None and number % 2:
                opening = mark
            elif opening is None or number - 1 == opening.lastindex:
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
    other_tokens: re.Pattern[str]


@cache
def _patterns(marks: Marks) -> _Patterns:
    pairs = [*((re.escape(opening), re.escape(closing)) for opening, closing in marks.reasoning), *REASONING]
    ends = "|".join([*map(re.escape, marks.end + END_TOKENS), _RESERVED_TOKEN])
    # Looking at the first character alone makes the scan of a long text many times quicker.
    firsts = re.escape("".join({"<", "[", "◁", "a", *(mark[0] for pair in marks.reasoning for mark in pair)}))
    return _Patterns(
        re.compile(f"(?=[{firsts}])(?:{'|'.join(f'({mark})' for pair in pairs for mark in pair)})"),
        re.compile(rf"(?:{ends})\s*+(?:(?:{ends})\s*+)*+"),
        re.compile(_OTHER_TOKEN),
    )
