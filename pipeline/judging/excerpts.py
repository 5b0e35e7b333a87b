"""A rollout as a template sees it, whole or without the middle of its completion."""

from bisect import bisect_left
from collections.abc import Set
from functools import cached_property
from typing import Any, NamedTuple

from rewardline._pipeline.common.json_values import shortened
from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.judging.pictures import Gallery
from rewardline._pipeline.rollouts.text import (
    as_messages,
    calls_text,
    content_text,
    generated_text,
    speaker,
    transcript,
    turn_text,
    variables,
)
from rewardline._pipeline.rollouts.turns import turn_texts, turns_of
from rewardline._pipeline.rollouts.types import Message, Rollout


class LengthCap(NamedTuple):
    """The most turns of a completion, and the most characters of any one text, that are shown."""

    turns: int | None = None
    characters: int | None = None


class Excerpt(NamedTuple):
    names: dict[str, Any]
    images: list[str]
    """The marks of the completion's images that go with the question, wherever the template puts them."""
    left_out: dict[str, int]


class Excerpter:
    def __init__(self, judge: Judge, rollout: Rollout, gallery: Gallery) -> None:
        self._judge, self._rollout, self._gallery = judge, rollout, gallery
        self.whole = variables(rollout, judge.view, judge.marks)
        self._prompt = as_messages(rollout.prompt, "user")
        self._messages = as_messages(rollout.completion, "assistant")
        self.turns = turns_of(rollout.completion)
        self._starts = [turn.at for turn in self.turns]
        self.prompt_images = gallery.marks_in(self.whole["prompt"])

    def excerpt(self, cap: LengthCap, turn: int | None = None) -> Excerpt:
        """Only what the templates use is cut, so that `left_out` counts only what the judge misses."""
        used = self._used
        names = dict(self.whole)
        start, end, dropped = self._gap(cap.turns, len(self._messages))
        images = self._images[:start] + self._images[end:]
        turns = dropped if turn is None and any(self._images[start:end]) else 0
        if dropped and ("messages" in used or ("completion" in used and self._judge.view != "answer")):
            turns = dropped
            self._without(names, start, end, dropped)
        if turn is not None:
            at, results = self.turns[turn].at, self.turns[turn].results
            images = self._images[at : at + 1 + len(results)]
            names |= {"turn": self._texts[at], "results": "\n\n".join(map(turn_text, results))}
            if "history" in used:
                start, end, dropped = self._gap(cap.turns, at)
                note = [_note(dropped)] if dropped else []
                names["history"] = "\n\n".join(self._lines[:start] + note + self._lines[end:at])
                turns = max(turns, dropped)
        characters = self._shorten(names, cap.characters) if cap.characters else 0
        if "history" in names:
            names["history"] = "\n\n".join(filter(None, [self._opening, names["history"]]))
        left_out = {unit: count for unit, count in [("turns", turns), ("characters", characters)] if count}
        return Excerpt(names, [mark for marks in images for mark in marks], left_out)

    @cached_property
    def _used(self) -> Set[str]:
        shown = self._judge.shown
        return shown if shown.isdisjoint(["completions", "first", "second"]) else shown | {"completion"}

    @cached_property
    def _images(self) -> list[list[str]]:
        if not self._judge.sends_images:
            return []
        return [self._gallery.marks_in(content_text(message)) for message in self._messages]

    @cached_property
    def _texts(self) -> list[str]:
        """Of each message. Even the `answer` view shows a turn's calls, since they are what it did."""
        texts = [turn_text(message) for message in self._messages]
        if self._judge.view == "answer":
            for turn, said in zip(
                self.turns, turn_texts(self._rollout, "answer", self._judge.marks), strict=True
            ):
                texts[turn.at] = "\n".join(filter(None, [said, calls_text(turn.message)]))
        return texts

    @cached_property
    def _lines(self) -> list[str]:
        return [
            f"{speaker(message)}: {text}" for message, text in zip(self._messages, self._texts, strict=True)
        ]

    @cached_property
    def _opening(self) -> str:
        return transcript(self._prompt)

    def _gap(self, most: int | None, before: int) -> tuple[int, int, int]:
        """Of the messages before this one: where the turns to leave out start and end, and their number."""
        count = bisect_left(self._starts, before)
        if most is None or count <= most:
            return before, before, 0
        return self._starts[most // 2], self._starts[count - (most - most // 2)], count - most

    def _without(self, names: dict[str, Any], start: int, end: int, dropped: int) -> None:
        head, tail, note = self._messages[:start], self._messages[end:], _note(dropped)
        names["messages"] = [*self._prompt, *head, {"role": "system", "content": note}, *tail]
        if self._judge.view == "transcript":
            names["completion"] = "\n\n".join([transcript(head), note, transcript(tail)])
        elif self._judge.view == "full":
            names["completion"] = "\n".join([generated_text(head), note, generated_text(tail)])

    def _shorten(self, names: dict[str, Any], most: int) -> int:
        """Returns how many characters that leaves out."""
        lost: list[int] = []

        def short(value: Any) -> Any:
            if isinstance(value, str):
                lost.append(max(0, len(value) - most))
                return shortened(value, most)
            if isinstance(value, dict):
                return {key: short(each) for key, each in value.items()}
            return [short(each) for each in value] if isinstance(value, list) else value

        for name in self._used & {"completion", "history", "turn", "results"}:
            names[name] = short(names[name])
        if "messages" in self._used:
            own: list[Message] = names["messages"][len(self._prompt) :]
            names["messages"] = self._prompt + short(own)
        return sum(lost)


def _note(turns: int) -> str:
    return f"[{turns} {'turn' if turns == 1 else 'turns'} left out]"
