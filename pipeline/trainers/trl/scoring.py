"""One generation of TRL's is one batch, however many processes share it.

A process may hold part of a group. So all hand their rows to the main one, which alone submits, and
which hands back the results. An error is raised in every process, so that none is left waiting.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.rollouts.results import first_error
from rewardline._pipeline.trainers.adapter import TrainerAdapter
from rewardline._pipeline.trainers.compatibility import component_values
from rewardline._pipeline.trainers.trl.rows import TrlRow, form_groups, group_fields, read_rows
from rewardline._pipeline.trainers.trl.settings import is_async_call

T = TypeVar("T")

# By trainer, then by split and step. Adapters share it, so that two in one run take different ids, and a
# trainer that resumes counts afresh, so that its groups supersede those of the steps that it repeats.
_groups_sent: WeakKeyDictionary[Any, Counter[tuple[str, int | None]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class ScoredRow:
    rubric: str
    value: float | None
    components: dict[str, float | None]
    error: str | None
    turn_advantages: list[float] | None


class TrlScoring:
    """Shared by the functions of one adapter, which TRL calls with the same rollouts, in turn or at once."""

    def __init__(self, adapter: TrainerAdapter) -> None:
        self.adapter = adapter
        self._latest: tuple[int | None, list[TrlRow]] | None = None
        self._outcomes: list[ScoredRow] = []
        self._served: set[str] = set()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return TrlScoring, (self.adapter,)

    def outcomes(
        self,
        asker: str,
        trainer: Any,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        given: Mapping[str, Any],
    ) -> list[ScoredRow]:
        step = getattr(given.get("trainer_state"), "global_step", None)
        read = partial(read_rows, self.adapter, prompts, completions, given)
        with self._lock:
            # A function that asks again has a new generation, even if the model wrote the same again.
            if self._latest is None or asker in self._served or self._latest != (step, read()):
                self._latest, self._served = None, set()
                if trainer is not None and trainer.accelerator.num_processes > 1:
                    rows, self._outcomes, summary = self._score_together(trainer, read, step)
                else:
                    rows, self._outcomes, summary = self._score_alone(
                        trainer, read, step, is_async_call(given)
                    )
                self._latest = step, rows
                _log(given, self._outcomes, summary)
            self._served.add(asker)
            return self._outcomes

    def _score_alone(
        self, trainer: Any, read: Callable[[], list[TrlRow]], step: int | None, whole_groups: bool
    ) -> tuple[list[TrlRow], list[ScoredRow], dict[str, float]]:
        if trainer is None and not whole_groups and os.environ.get("WORLD_SIZE", "1") != "1":
            self._refuse_parts_of_groups()
        rows = read()
        return rows, *self._score(trainer, rows, step, len(rows) if whole_groups else None)

    def _score_together(
        self, trainer: Any, read: Callable[[], list[TrlRow]], step: int | None
    ) -> tuple[list[TrlRow], list[ScoredRow], dict[str, float]]:
        from accelerate.utils import broadcast_object_list, gather_object

        parts: list[list[TrlRow]] = [_unless_error(part) for part in gather_object([_or_error(read)])]
        score = partial(self._score, trainer, [row for part in parts for row in part], step)
        [answer] = broadcast_object_list([_or_error(score) if trainer.accelerator.is_main_process else None])
        outcomes, summary = _unless_error(answer)
        rank = trainer.accelerator.process_index
        start = sum(map(len, parts[:rank]))
        return parts[rank], outcomes[start : start + len(parts[rank])], summary

    def _score(
        self, trainer: Any, rows: list[TrlRow], step: int | None, size: int | None = None
    ) -> tuple[list[ScoredRow], dict[str, float]]:
        if not rows:
            return [], {}
        split = "train"
        if trainer is not None:
            training = trainer.model.training
            split, size = (
                (split, trainer.num_generations) if training else ("eval", trainer.num_generations_eval)
            )
        own_columns = getattr(trainer, "rollout_func", None) is not None
        groups = [
            group_fields(self.adapter, each, own_columns) for each in form_groups(self.adapter, rows, size)
        ]
        if trainer is not None:
            sent = _groups_sent.setdefault(trainer, Counter())
            for group in groups:
                group["id"] = f"{split}-{step}-{sent[split, step]}"
                sent[split, step] += 1
        outcomes = []
        for group, results in zip(
            groups, self.adapter.score_groups(groups, step=step, split=split), strict=True
        ):
            values = component_values(self.adapter.rubrics[group["rubric"]], results)
            outcomes += [
                ScoredRow(
                    group["rubric"],
                    self.adapter.value(one),
                    components,
                    first_error(one),
                    one.turn_advantages,
                )
                for one, components in zip(results, values, strict=True)
            ]
        return outcomes, self.adapter.summary(split)

    def _refuse_parts_of_groups(self) -> None:
        if needy := next(filter(self.adapter.waits_for_group, self.adapter.rubrics), None):
            raise ConfigError(
                f"the rubric '{needy}' needs whole groups, and this process may hold part of one; "
                "pass on all of TRL's keywords, `log_metric` included"
            )


def _log(given: Mapping[str, Any], outcomes: list[ScoredRow], summary: Mapping[str, float]) -> None:
    if log_metric := given.get("log_metric"):
        for name, value in summary.items():
            log_metric(name, value)
    if log_extra := given.get("log_extra"):
        log_extra("rewardline/error", [each.error or "" for each in outcomes])


def _or_error(work: Callable[[], T]) -> T | RewardlineError:
    try:
        return work()
    except RewardlineError as error:
        return error
    except Exception as error:  # which may not survive pickling
        wrapped = RewardlineError(f"{type(error).__name__}: {error}")
        wrapped.__cause__ = error
        return wrapped


def _unless_error(value: T | RewardlineError) -> T:
    if isinstance(value, RewardlineError):
        raise value
    return value
