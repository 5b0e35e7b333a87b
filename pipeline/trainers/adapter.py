"""An adapter's client, rubric router, guard and summary, set up together."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from rewardline._pipeline.client.async_client import AsyncClient
from rewardline._pipeline.client.connect import open_core
from rewardline._pipeline.client.sync_client import Client
from rewardline._pipeline.client.transport import AnyTransport
from rewardline._pipeline.common.errors import ConfigError, InputError
from rewardline._pipeline.config.loading import ConfigSource
from rewardline._pipeline.rollouts.dataset_rows import column, row_fields
from rewardline._pipeline.rollouts.results import RolloutResult, rollouts_of
from rewardline._pipeline.rollouts.types import Content
from rewardline._pipeline.trainers.compatibility import RubricRouter, TrainerCapabilities
from rewardline._pipeline.trainers.monitoring import ROLLOUTS_IN_A_STEP, FailureGuard, Notices, RunningMeans
from rewardline._pipeline.trainers.versions import check_version


class TrainerAdapter:
    """Connects, and raises ConfigError for a rubric that `trainer` cannot honour, or a version of it that is
    known to be wrong. Like a client, it is safe in threads and event loops, and after fork or pickling.

    An argument that is None is read from its variable, for adapters that a trainer builds by name:

    config, url    REWARDLINE_CONFIG, or else REWARDLINE_URL, a gateway, with REWARDLINE_TOKEN.
    run            REWARDLINE_RUN, then `default_run`, then a fresh name. Processes whose rollouts must
                   meet in one group need one name: pass the trainer's experiment name as `default_run`.
    output         REWARDLINE_OUTPUT: "reward" (the default) or "advantage".
    rubric         REWARDLINE_RUBRIC: the rubric of every row. By default, the config's `routes` or "default".
    rubric_field   REWARDLINE_RUBRIC_FIELD: the column that names each row's rubric instead. Then `rubric`
                   may map that column's values to rubrics; without it, every rubric must suit the trainer.
    reference_field  REWARDLINE_REFERENCE_FIELD: the column of the reference, in place of the usual ones.

    `rollouts_in_a_step` is the guard's measure of a step when the trainer gives none.
    Without `connect`, it connects at its first use, for a process that may never submit.

    Attributes: `client` and `async_client`, which share their connections; `run`; `output`; and `rubrics`,
    the Rubrics in use by name.
    """

    _reference_field: str | None

    def __init__(
        self,
        trainer: TrainerCapabilities,
        config: ConfigSource | None = None,
        run: str | None = None,
        *,
        url: str | None = None,
        output: str | None = None,
        rubric: str | Mapping[str, str] | None = None,
        rubric_field: str | None = None,
        reference_field: str | None = None,
        default_run: str | None = None,
        rollouts_in_a_step: int = ROLLOUTS_IN_A_STEP,
        connect: bool = True,
    ) -> None:
        if trainer.package:
            check_version(trainer.package)
        if config is None and url is None:
            config, url = _variable("CONFIG"), _variable("URL")
            if (config is None) == (url is None):
                raise ConfigError("set one of REWARDLINE_CONFIG, a YAML file, and REWARDLINE_URL, a gateway")
        if rubric is None and rubric_field is None:
            rubric, rubric_field = _variable("RUBRIC"), _variable("RUBRIC_FIELD")
        transport = open_core(config, run or _variable("RUN") or default_run, url, None)
        try:
            output = output or _variable("OUTPUT") or "reward"
            router = RubricRouter(
                trainer, transport.rubrics, output, rubric, rubric_field, transport.info.routes
            )
            if connect:
                transport.connect()
        except BaseException:
            transport.close()
            raise
        self._set_up(transport, router, rollouts_in_a_step)
        self._reference_field = reference_field or _variable("REFERENCE_FIELD")

    @classmethod
    def on(
        cls, transport: AnyTransport, router: RubricRouter, rollouts_in_a_step: int = ROLLOUTS_IN_A_STEP
    ) -> Self:
        """On connections that someone else opened and will close. It reads no variables."""
        adapter = cls.__new__(cls)
        adapter._set_up(transport, router, rollouts_in_a_step)
        return adapter

    def _set_up(self, transport: AnyTransport, router: RubricRouter, rollouts_in_a_step: int) -> None:
        self._router, self._reference_field = router, None
        self.client, self.async_client = Client._on(transport), AsyncClient._on(transport)
        self.run, self.output, self.rubrics = self.client.run, self._router.output, self._router.rubrics
        self._guard, self._notices = FailureGuard(rollouts_in_a_step), Notices()
        self._summaries: dict[str, RunningMeans] = defaultdict(RunningMeans)

    def close(self) -> None:
        self.client.close()

    def fields(
        self,
        row: Mapping[str, Any],
        *usual: str,
        skip: Collection[str] = (),
        reference_field: str | None = None,
    ) -> dict[str, Any]:
        """A dataset row's `rubric`, `reference`, `prompt_id` and `metadata`, for a group or for `score`.

        The reference is the column `reference`, or else the first of `usual` that is not None; dots lead
        into nested columns, as in "reward_model.ground_truth". The other columns are the metadata, joined
        by the keys of a column `metadata`. Siblings must agree on it, so `skip` the prompt and whatever
        belongs to one rollout. A row that matches no rubric is an InputError.
        """
        if not (name := reference_field or self._reference_field):
            fields = row_fields(row, usual, skip)
        elif (reference := column(row, name)) is None:
            raise InputError(f"reference_field: a row has no `{name}`, only {', '.join(row)}")
        else:
            fields = row_fields(row, [name], skip) | {"reference": reference}
        return {"rubric": self._router.rubric_for(row, fields["metadata"]), **fields}

    def value(self, one: RolloutResult) -> float | None:
        """The reward or advantage for the trainer. If masked: None, or Masked where it has no mask."""
        return self._router.value(one)

    def waits_for_group(self, rubric: str) -> bool:
        """Whether this rubric, with this output, has no value for a rollout without its siblings."""
        return self._router.waits_for_group(rubric)

    def step_for(self, rubric: str, step: int | None) -> int:
        """The step to record. Raises ConfigError if the trainer gave none, and a weight follows it."""
        return self._router.step_for(rubric, step)

    def _step_of(self, groups: Sequence[Mapping[str, Any]], step: int | None) -> int:
        return max(
            (self.step_for(group["rubric"], step) for group in groups if "rubric" in group), default=step or 0
        )

    def score_groups(
        self, groups: Sequence[Mapping[str, Any]], *, step: int | None = None, split: str = "train"
    ) -> list[list[RolloutResult]]:
        """Submit one batch, wait, and `record` it. With `step`, it is taken for all of that step."""
        started = time.monotonic()
        found = [
            rollouts_of(each)
            for each in self.client.submit(groups, step=self._step_of(groups, step), split=split).wait()
        ]
        self.record([one for each in found for one in each], started, step=step, split=split, whole_step=True)
        return found

    async def score_groups_async(
        self, groups: Sequence[Mapping[str, Any]], *, step: int | None = None, split: str = "train"
    ) -> list[list[RolloutResult]]:
        """As `score_groups`, but a step may take many calls."""
        started = time.monotonic()
        batch = await self.async_client.submit(groups, step=self._step_of(groups, step), split=split)
        found = [rollouts_of(each) for each in await batch.wait()]
        self.record([one for each in found for one in each], started, step=step, split=split)
        return found

    async def score(
        self,
        prompt: Content,
        completion: Content,
        *,
        rubric: str,
        step: int | None = None,
        split: str = "train",
        **fields: Any,
    ) -> RolloutResult:
        """`AsyncClient.score`, then `record`. It waits for the group if `waits_for_group`, unless told."""
        fields.setdefault("wait_for_group", self.waits_for_group(rubric))
        if fields["wait_for_group"] and fields.get("group") is None:
            raise ConfigError(f"the rubric '{rubric}' needs a rollout's siblings, and this one has no group")
        started = time.monotonic()
        one = await self.async_client.score(
            prompt, completion, rubric=rubric, step=self.step_for(rubric, step), split=split, **fields
        )
        self.record([one], started, step=step, split=split)
        return one

    def record(
        self,
        results: Sequence[RolloutResult],
        started: float,
        *,
        step: int | None = None,
        split: str = "train",
        whole_step: bool = False,
    ) -> None:
        """For results got through the clients directly. `started` is the `time.monotonic()` of the call.

        They join the summary and, in the split `train`, the guard, which raises RewardsDown when
        everything has failed for three steps running. Unless `whole_step`, that is when a fourth begins.
        """
        self._summaries[split].see(results, time.monotonic() - started)
        self._notices.see(results)
        if split == "train":
            self._guard.see(results, step, whole_step)

    def summary(self, split: str = "train", prefix: str = "rewardline/") -> dict[str, float]:
        """Means since the last summary of this split: `reward`, `masked_rate`, `failure_rate`,
        `wait_seconds` (of a call), `NAME/mean` and `NAME/failure_rate`. A mean of nothing is left out."""
        return self._summaries[split].take(prefix)


def _variable(name: str) -> str | None:
    return os.environ.get(f"REWARDLINE_{name}") or None
