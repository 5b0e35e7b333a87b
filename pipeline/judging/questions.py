"""The questions that a judge is asked: one for each criterion, sample, and turn or pair."""

import json
import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from rewardline._pipeline.common.json_values import content_hash, to_jsonable
from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.judging.excerpts import Excerpt, Excerpter, LengthCap
from rewardline._pipeline.judging.orders import Order, orders_of
from rewardline._pipeline.judging.pictures import Gallery, captioned
from rewardline._pipeline.judging.schema import verdict_schema
from rewardline._pipeline.rollouts.images import ImageError, blank_image
from rewardline._pipeline.rollouts.templates import ExpressionError, evaluate, render
from rewardline._pipeline.rollouts.text import group_variables
from rewardline._pipeline.rollouts.token_estimates import BYTES_IN_A_TOKEN, rough_tokens
from rewardline._pipeline.rollouts.types import Failure, Message, Rollout

MOST_CRITERIA = 1000
MOST_ROLLOUTS_IN_ALL_PAIRS = 64
FEWEST_TURNS, FEWEST_CHARACTERS = 2, 100


@dataclass(frozen=True)
class Question:
    messages: list[Message]
    """In OpenAI's form."""
    request: str
    """The hash under which its verdict is stored."""
    tokens: int
    """An estimate."""
    sample: int
    order: Order
    """The job's rollouts that the judge sees, in that order."""
    criterion: Any = None
    weight: float = 1
    turn: int | None = None
    left_out: list[dict[str, int]] = field(default_factory=list)
    """For each rollout in `order`, the `turns` and `characters` that did not fit."""


class _Draft(NamedTuple):
    """Its images are still marks."""

    system: str | None
    prompt: str
    tokens: int
    left_out: list[dict[str, int]]


class _Unaskable(Exception):
    pass


def questions_of(name: str, judge: Judge, rollouts: list[Rollout]) -> list[Question] | Failure:
    """About one rollout or, if the judge compares them, a group. None at all if there is nothing to ask."""
    try:
        return _Writer(name, judge, rollouts).questions()
    except ImageError as error:
        return Failure("invalid", f"images: the rollout {error}")
    except _Unaskable as error:
        return Failure("invalid", str(error))


def trial_messages(judge: Judge | None) -> list[Message]:
    """Shaped like the judge's questions, whose templates may need data that `check` lacks."""
    prompt = "Reply with the one word: ready" + (_schema_request(judge) if judge else "")
    system = "Be brief." if judge and judge.system else None
    if judge and judge.sends_images:
        return _chat(system, [blank_image(), {"type": "text", "text": prompt}])
    return _chat(system, prompt)


class _Writer:
    def __init__(self, name: str, judge: Judge, rollouts: list[Rollout]) -> None:
        if judge.pairs == "all" and len(rollouts) > MOST_ROLLOUTS_IN_ALL_PAIRS:
            raise _Unaskable(f"pairs: `all` takes at most {MOST_ROLLOUTS_IN_ALL_PAIRS} rollouts; use `ring`")
        self._judge, self._gallery, self._ending = judge, Gallery(), _schema_request(judge)
        marked = map(self._gallery.marked, rollouts) if judge.sends_images else rollouts
        self._each = [Excerpter(judge, rollout, self._gallery) for rollout in marked]
        # Without the cache, a verdict is still stored, but under a key that only this very work will ask for.
        self._salt = [] if judge.cache else [name, rollouts[0].id]

    def questions(self) -> list[Question]:
        judge, whole = self._judge, [each.whole for each in self._each]
        turns = range(len(self._each[0].turns)) if judge.per_turn else [None]
        return [
            self._question(sample, order, turn, criterion, weight)
            for sample in range(judge.samples)
            for order in orders_of(judge, whole, sample)
            for criterion, weight in self._criteria(order)
            for turn in turns
        ]

    def _question(
        self, sample: int, order: Order, turn: int | None, criterion: Any, weight: float
    ) -> Question:
        draft = self._fitted(partial(self._draft, order, turn, criterion), order)
        key: list[Any] = [_chat(draft.system, draft.prompt), *self._gallery.key(draft.prompt), *self._salt]
        if self._salt and self._judge.scope in ("turn", "pair"):
            key += [turn, order]
        messages = _chat(draft.system, self._gallery.content(draft.prompt))
        return Question(
            messages, content_hash(key), draft.tokens, sample, order, criterion, weight, turn, draft.left_out
        )

    def _fitted(self, draft: Callable[[LengthCap], _Draft], order: Order) -> _Draft:
        """Rollouts that are shown together have one cap, so the longest lose the most."""
        most, whole = self._judge.max_prompt_tokens, draft(LengthCap())
        if most is None or whole.tokens <= most:
            return whole
        turns = range(FEWEST_TURNS, max(len(self._each[index].turns) for index in order))
        # No character is shorter than a byte.
        characters = range(FEWEST_CHARACTERS, FEWEST_CHARACTERS + BYTES_IN_A_TOKEN * most)
        by_turns = _largest(turns, lambda size: draft(LengthCap(size)), most)
        if found := by_turns or _largest(characters, lambda size: draft(LengthCap(FEWEST_TURNS, size)), most):
            return found
        least = draft(LengthCap(FEWEST_TURNS, FEWEST_CHARACTERS)).tokens
        raise _Unaskable(
            f"max_prompt_tokens: is {most}, but the question has about {least} tokens "
            "even without the middle of its completion"
        )

    def _draft(self, order: Order, turn: int | None, criterion: Any, cap: LengthCap) -> _Draft:
        judge, gallery = self._judge, self._gallery
        excerpts = [self._each[index].excerpt(cap, turn) for index in order]
        names = self._names(excerpts) | {"criterion": criterion}
        try:
            system = render(judge.system, names) if judge.system else None
            prompt = render(judge.prompt, names)
        except ExpressionError as error:
            raise _Unaskable(f"prompt: {error}") from None
        if judge.sends_images:
            system = system and gallery.without_marks(system, "[image]")  # where providers take none
            prompt = self._with_all_images(prompt, order, excerpts)
        left_out = [each.left_out for each in excerpts]
        prompt += _notice(left_out) + self._ending
        text, image_tokens = gallery.measured(prompt)
        return _Draft(system, prompt, rough_tokens(system or "", text) + image_tokens, left_out)

    def _names(self, excerpts: list[Excerpt]) -> dict[str, Any]:
        if not self._judge.whole_group:
            return excerpts[0].names
        names = group_variables([each.names for each in excerpts])
        if self._judge.scope == "pair":
            names["first"], names["second"] = names["completions"]
        return names

    def _with_all_images(self, prompt: str, order: Order, excerpts: list[Excerpt]) -> str:
        """The prompt's come first, so that questions about one group still share their beginning."""
        given = [self._each[index].prompt_images for index in order]
        owners = {
            "rollout": ["the answer and its tools"],
            "turn": ["this turn and its results"],
            "pair": ["the first answer (A)", "the second answer (B)"],
            "group": [f"answer {number}" for number in range(1, len(order) + 1)],
        }[self._judge.scope]
        if all(marks == given[0] for marks in given):
            before = [captioned("the task", given[0], prompt)]
        else:
            before = [
                captioned(f"the task of {who}", marks, prompt)
                for who, marks in zip(owners, given, strict=True)
            ]
        after = [captioned(who, each.images, prompt) for who, each in zip(owners, excerpts, strict=True)]
        return "\n\n".join(filter(None, [*before, prompt, *after]))

    def _criteria(self, order: Order) -> list[tuple[Any, float]]:
        if self._judge.for_each is None:
            return [(None, 1)]
        # A pair has the same criteria both ways round.
        each = [
            self._each[index].whole for index in (sorted(order) if self._judge.scope == "pair" else order)
        ]
        names = group_variables(each) if self._judge.whole_group else each[0]
        try:
            criteria = to_jsonable(evaluate(self._judge.for_each, names))
        except (ExpressionError, ValueError) as error:
            raise _Unaskable(f"for_each: {error}") from None
        if not isinstance(criteria, list | None) or len(criteria or []) > MOST_CRITERIA:
            raise _Unaskable(f"for_each: should give a list of at most {MOST_CRITERIA} criteria")
        return [(criterion, weight) for criterion in criteria or [] if (weight := _weight(criterion))]


def _largest(sizes: range, draft: Callable[[int], _Draft], most: int) -> _Draft | None:
    fitting = bisect_left(sizes, True, key=lambda size: draft(size).tokens > most)
    return draft(sizes[fitting - 1]) if fitting else None


def _weight(criterion: Any) -> float:
    weight = criterion.get("weight", criterion.get("points", 1)) if isinstance(criterion, dict) else 1
    if not isinstance(weight, int | float) or not abs(weight) < 1e12 or math.isnan(weight):
        raise _Unaskable(f"for_each: a criterion's weight should be a number, not {weight!r}")
    return weight


def _notice(left_out: list[dict[str, int]]) -> str:
    """Outside the judged text, which could claim as much for itself."""
    if not any(left_out):
        return ""
    return "\n\n(To fit this request, the middle of the work was left out. Its author wrote it in full.)"


def _schema_request(judge: Judge) -> str:
    """Not every provider enforces a schema, and none is bound to show it to the model."""
    schema = verdict_schema(judge)
    return f"\n\nReply with one JSON object that fits this schema: {json.dumps(schema)}" if schema else ""


def _chat(system: str | None, prompt: Any) -> list[Message]:
    user = {"role": "user", "content": prompt}
    return [user] if system is None else [{"role": "system", "content": system}, user]
