"""A judge component's reading of a reply: for each rollout, a score on 0 to 1 for each output."""

import json
import re
from functools import lru_cache
from typing import Any

from rewardline._pipeline.components.judge import Judge, VerdictForm
from rewardline._workers.judge.parsing.choices import read_choice
from rewardline._workers.judge.parsing.pattern import (
    Unreadable,
    read_number,
    read_pattern,
    read_yes_no,
    spoken_text,
)
from rewardline._workers.judge.parsing.quotations import read_own_words
from rewardline._workers.judge.parsing.structured import fields_of, json_lists, listed_in_lines, read_fields

Scores = dict[str, float | None]
"""By output. A component without `outputs` has the one key `score`."""

_VERDICT_KEYS = ("score", "verdict", "rating")
LONGEST_TERSE_REPLY = 80


class VerdictReader:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._form = form if isinstance(form := judge.form, VerdictForm) else None
        self._pattern = re.compile(self._form.pattern) if self._form and self._form.pattern else None
        self._read_terse = lru_cache(1024)(self._read)

    def read(self, reply: str, count: int) -> list[Scores]:
        """A judge that gives only its verdict sends the same few replies over and over."""
        return (self._read_terse if len(reply) <= LONGEST_TERSE_REPLY else self._read)(reply, count)

    def _read(self, reply: str, count: int) -> list[Scores]:
        judge = self._judge
        reply = spoken_text(reply, judge.marks)
        if judge.scope == "group":
            return read_own_words(reply, lambda text: self._group(text, count))
        if outputs := judge.outputs:
            return self.shared_out(
                read_own_words(reply, lambda text: self._entry(read_fields(text, outputs)))
            )
        return self.shared_out({"score": self._own_score(reply)})

    def shared_out(self, scores: Scores) -> list[Scores]:
        """One verdict, for each rollout that it is about. A pair's second has what the first did not win."""
        if self._judge.scope != "pair":
            return [scores]
        won = {key: score for key, score in scores.items() if score is not None}
        # It would leave the pair judged only one way round.
        if lacking := [key for key in self._judge.outputs or [] if key not in won]:
            raise Unreadable(f"no verdict: none for {lacking[0]}")
        return [scores, {key: 1 - score for key, score in won.items()}]

    def score(self, reply: str) -> float:
        return self._own_score(spoken_text(reply, self._judge.marks))

    def _own_score(self, text: str) -> float:
        # A pattern sees the reply as it was written.
        return self._score(text) if self._pattern else read_own_words(text, self._score)

    def _score(self, text: str) -> float:
        low, high = self._judge.scale
        return (self._verdict(text) - low) / (high - low) + 0.0

    def is_whole_when_cut_off(self, reply: str) -> bool:
        """A cap of a token or two is a usual way to ask for one word. But a cut-off 1 may have been 10."""
        if self._form is None and self._judge.verdict == "number":
            return max(self._judge.scale) in range(2, 10) and reply.strip().isdecimal()
        words = (
            ["yes", "no"] if self._form is None else [choice.lower() for choice in self._form.choices or []]
        )
        return [word for word in words if word.startswith(reply.strip().lower())] == [reply.strip().lower()]

    def _verdict(self, text: str) -> float:
        if self._judge.verdict == "yes_no":
            return float(read_yes_no(text))
        if self._pattern:
            text = read_pattern(text, self._pattern)
        if not (self._form and self._form.choices):
            return read_number(text, self._judge.scale)
        try:
            return self._form.choices[read_choice(text, self._form.choices)]
        except Unreadable:
            if self._form.otherwise is None:
                raise
            return self._form.otherwise

    def _group(self, reply: str, count: int) -> list[Scores]:
        readings = [[self._entry(entry) for entry in entries] for entries in json_lists(reply)]
        try:
            if lines := listed_in_lines(reply):
                readings.append([self._line(line) for line in lines])
        except Unreadable:
            if not readings:  # beside a list, numbered lines may be mere remarks
                raise
        if not readings:
            raise Unreadable("no verdict: no list of scores, and no lines such as `1: 7`")
        if any(reading != readings[0] for reading in readings):
            raise Unreadable("ambiguous: two different lists of scores")
        if len(readings[0]) != count:
            raise Unreadable(f"no verdict: {len(readings[0])} scores for {count} rollouts")
        return readings[0]

    def _line(self, line: str) -> Scores:
        return self._entry(line) if self._judge.outputs else {"score": self._score(line)}

    def _entry(self, entry: Any) -> Scores:
        outputs = self._judge.outputs
        scores = (
            {key: self._value(value) for key, value in fields_of(entry, outputs).items()}
            if outputs
            else {"score": self._value(entry)}
        )
        if all(score is None for score in scores.values()):
            raise Unreadable("no verdict: an entry has no score")
        return scores

    def _value(self, value: Any) -> float | None:
        if isinstance(value, dict):
            if not (fields := fields_of(value, _VERDICT_KEYS) or fields_of(value, ["value"])):
                raise Unreadable("no verdict: an object without `score`")
            value = next(iter(fields.values()))
        if value is None or str(value).strip().lower() in ("n/a", "na"):
            return None
        word = ("yes" if value else "no") if isinstance(value, bool) else value
        return self._score(json.dumps({"verdict": word}))
