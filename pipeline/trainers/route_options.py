"""What the trainers' routes share: options in the query, and a TrainerAdapter for each set of them."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

from pydantic import Field

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.trainers import Output, TrainerAdapter, TrainerCapabilities
from rewardline._pipeline.trainers.compatibility import RubricRouter
from rewardline._pipeline.trainers.monitoring import ROLLOUTS_IN_A_STEP
from rewardline._pipeline.web.responses import StrictRequest

MOST_ADAPTERS = 1024


class Options(StrictRequest):
    run: str | None = Field(None, description="By default, the gateway's own.")
    split: str = Field("train", description="Give validation rollouts their own.")
    rubric: list[str] = Field(
        default_factory=list,
        description="A name; or, with `rubric_field`, VALUE:NAME for each of its values.",
    )
    rubric_field: str | None = Field(None, description="The field that names each rollout's rubric.")
    reference_field: str | None = Field(
        None, description="The field of the reference. Dots lead into objects."
    )
    output: Output = "reward"
    rollouts_in_a_step: int = Field(
        ROLLOUTS_IN_A_STEP, ge=1, description="After three times as many failures running, the answer is 503."
    )

    def fields(
        self, adapter: TrainerAdapter, row: Mapping[str, Any], *usual: str, skip: Collection[str] = ()
    ) -> dict[str, Any]:
        """A row as keywords of `TrainerAdapter.score`."""
        found = adapter.fields(row, *usual, skip=skip, reference_field=self.reference_field)
        return found | {"split": self.split}


class AdapterCache:
    """Requests with the same options share a TrainerAdapter, and so its guard."""

    def __init__(self, transport: StoreTransport) -> None:
        self._transport, self._kept = transport, lru_cache(MOST_ADAPTERS)(self._new)

    def get(self, trainer: TrainerCapabilities, given: Options) -> TrainerAdapter:
        return self._kept(
            trainer,
            given.run,
            given.output,
            tuple(given.rubric),
            given.rubric_field,
            given.rollouts_in_a_step,
        )

    def _new(
        self,
        trainer: TrainerCapabilities,
        run: str | None,
        output: str,
        rubric: tuple[str, ...],
        field: str | None,
        step: int,
    ) -> TrainerAdapter:
        info = self._transport.info
        router = RubricRouter(trainer, info.rubrics, output, _routes(rubric, field), field, info.routes)
        return TrainerAdapter.on(self._transport.for_run(run), router, step)


def _routes(given: tuple[str, ...], field: str | None) -> str | dict[str, str] | None:
    if not given:
        return None
    if field and all(":" in each for each in given):
        return {value: name for value, _, name in (each.rpartition(":") for each in given)}
    if field or len(given) > 1:
        raise ConfigError("?rubric: should be one name or, with `rubric_field`, VALUE:NAME for each value")
    return given[0]
