"""What the judges would be asked and paid for some groups, by the worker's own keys and without a call.

No scorer runs, so where a `when` waits for a score, the rollout is counted as if it passed.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rewardline._pipeline.analysis.questions import described
from rewardline._pipeline.components.judge import Judge
from rewardline._pipeline.config.file import Sections
from rewardline._pipeline.judging.questions import Question, questions_of
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout, Score, Verdict
from rewardline._pipeline.scoring.conditions import for_scorer
from rewardline._workers.endpoints.endpoint import fingerprint_of
from rewardline._workers.endpoints.errors import Unreadable
from rewardline._workers.endpoints.providers import ANTHROPIC_MAX_TOKENS, token_cap
from rewardline._workers.judge.parsing.reader import VerdictReader
from rewardline._workers.judge.scorer import style_of

FindVerdicts = Callable[[Collection[str], Collection[str]], Mapping[str, Verdict]]
"""From requests and fingerprints."""

_UNKNOWN = Failure("cancelled", "is not scored in a dry run")
# A test or a filter, as in `correct | default(0)`, can read an absent score without raising.
_TOLERATES_ABSENCE = re.compile(r"\bis\b|\|")


@dataclass
class JudgeEstimate:
    """One judge of one rubric."""

    sections: Sections
    rubric_name: str
    name: str
    judge: Judge
    calls: int = 0
    gated: int = 0
    """Of the calls, those that a `when` may yet stop or change."""
    stored: int = 0
    repeated: int = 0
    """Questions that share the call of an identical one."""
    input_tokens: int = 0
    unaskable: int = 0
    """Rollouts that would fail before any call."""
    error: str | None = None
    question: dict[str, Any] | None = None
    counted: set[tuple[str, int]] = field(default_factory=set, repr=False)
    """The calls so far. Judges share it, as they share verdicts."""

    def __post_init__(self) -> None:
        self._rubric, self._reader = self.sections.rubrics[self.rubric_name], VerdictReader(self.judge)
        self._endpoints = [self.sections.judge_endpoints[each] for each in self.judge.endpoints]
        style = style_of(self.judge)
        self._accepted = [
            frozenset(fingerprint_of(each, style, sample) for each in self._endpoints)
            for sample in range(self.judge.samples)
        ]
        ungated = {**self._rubric.components, self.name: self.judge.model_copy(update={"when": None})}
        self._ungated = self._rubric.model_copy(update={"components": ungated})

    def add(self, group: str, rollouts: list[Rollout], find: FindVerdicts) -> None:
        """No two rollouts of any groups may have the same id, and none a stored rollout's."""
        passed = []
        for position, rollout in enumerate(rollouts):
            seen, certain = self._past_the_gate(rollout)
            if isinstance(seen, Rollout):
                passed.append((position, seen, certain))
            elif isinstance(seen.score, Failure):
                self._fail(group, seen.score, 1)
        for job in [passed] if self.judge.whole_group and passed else [[each] for each in passed]:
            positions, shown, certain_of = map(list, zip(*job, strict=True))
            self._add_job(group, positions, shown, all(certain_of), find)

    def as_dict(self) -> dict[str, Any]:
        counts = ("calls", "gated", "stored", "repeated", "input_tokens", "unaskable", "error", "question")
        costs = {"cost": self._cost(False), "max_cost": self._cost(True)}
        return {"rubric": self.rubric_name, "component": self.name, **costs} | {
            key: getattr(self, key) for key in counts
        }

    def _cost(self, with_replies: bool) -> float | None:
        """At the dearest endpoint, since any of them may get every call."""
        costs = []
        for endpoint in self._endpoints if self.calls else []:
            default = ANTHROPIC_MAX_TOKENS if endpoint.provider == "anthropic" else None
            reply = (
                token_cap(endpoint.params) or token_cap(self.judge.params) or default if with_replies else 0
            )
            if endpoint.price is None or reply is None:
                return None
            costs.append(endpoint.price.of(self.input_tokens, 0, self.calls * reply))
        return max(costs, default=0.0)

    @cached_property
    def _gate_scores(self) -> list[str]:
        needed = self._rubric.gated_on[self.name]
        return [score for each in needed for score in self._rubric.components[each].weights(each)]

    def _past_the_gate(self, rollout: Rollout) -> tuple[Rollout | Outcome, bool]:
        """And whether that is certain."""
        scores = {name: self._known_score(name, rollout) for name in self._gate_scores}
        seen = for_scorer(self._rubric, self.name, rollout, scores)
        read_one = isinstance(seen, Outcome) and str(seen.score).endswith(_UNKNOWN.message)
        if read_one or (_UNKNOWN in scores.values() and _TOLERATES_ABSENCE.search(self.judge.when or "")):
            seen = for_scorer(self._ungated, self.name, rollout, scores)
            return seen if isinstance(seen, Rollout) else Outcome(None), False
        return seen, True

    def _known_score(self, name: str, rollout: Rollout) -> Score:
        source, given = self._rubric.source_of(name), rollout.given.get(name)
        plain = source.comes_with_group and not (source.when or source.outputs)
        return given if plain and isinstance(given, float) else _UNKNOWN

    def _add_job(
        self, group: str, positions: list[int], shown: list[Rollout], certain: bool, find: FindVerdicts
    ) -> None:
        questions = questions_of(self.name, self.judge, shown)
        # Which of a group pass the gate decides what is asked, so no stored verdict can be counted on.
        may_change = self.judge.whole_group and not certain
        if isinstance(questions, Failure):
            self._fail(group, questions, len(shown))
            return
        if questions and not self.question:
            about = [positions[index] for index in questions[0].order]
            self.question = {"group": group} | described(questions[0], about)
        stored = set() if may_change else self._stored(questions, find)
        for question in questions:
            key = question.request, hash((self._accepted[question.sample], frozenset(self.judge.endpoints)))
            if (question.request, question.sample) in stored:
                self.stored += 1
            elif key in self.counted and not may_change:
                self.repeated += 1
            else:
                self.calls += 1
                self.gated += not certain
                self.input_tokens += question.tokens
                if not may_change:
                    self.counted.add(key)

    def _stored(self, questions: list[Question], find: FindVerdicts) -> set[tuple[str, int]]:
        """Those whose stored reply this judge can read. After a change of `scale`, it may ask again."""
        stored = set()
        for sample, fingerprints in enumerate(self._accepted):
            sizes = {each.request: len(each.order) for each in questions if each.sample == sample}
            for fingerprint in fingerprints:
                for request, verdict in find(list(sizes), [fingerprint]).items():
                    try:
                        self._reader.read(verdict.reply, sizes[request])
                    except Unreadable:
                        continue
                    stored.add((request, sample))
        return stored

    def _fail(self, group: str, failure: Failure, rollouts: int) -> None:
        self.unaskable += rollouts
        self.error = self.error or f"{failure} (group {group})"
