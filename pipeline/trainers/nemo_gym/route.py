"""The routes behind a NeMo Gym resources server."""

import math
import secrets
import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.common.errors import ConfigError, InputError
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.results import RolloutResult, first_error
from rewardline._pipeline.scoring.groups import LARGEST_GROUP
from rewardline._pipeline.trainers import TrainerAdapter, TrainerCapabilities, component_values
from rewardline._pipeline.trainers.compatibility import why_masked
from rewardline._pipeline.trainers.nemo_gym.metrics import ROLLOUT, TASK, Metrics, aggregate
from rewardline._pipeline.trainers.nemo_gym.rows import USUAL_REFERENCES, with_instructions
from rewardline._pipeline.trainers.route_options import AdapterCache, Options
from rewardline._pipeline.web.idempotency import IdempotencyCache
from rewardline._pipeline.web.responses import JsonReply

ALONE = TrainerCapabilities("NeMo Gym without `?size=`", holds="rollout", masks=True, takes="both")
GROUPED = TrainerCapabilities("NeMo Gym", holds="group", masks=True, takes="both")

REST = "rewardline/rest"
"""Under a `reward` expression, what it gives beyond the sum of the components."""

_ASKED = ("responses_create_params", "response")
_ANSWERED = ("reward", "reward_components", "mask_sample", "failure_kind", "failure_reason")
_FOR_TRAINING = ("prompt_token_ids", "generation_token_ids", "generation_log_probs", "routed_experts")


class GymOptions(Options):
    size: int | None = Field(
        None, ge=1, le=LARGEST_GROUP, description=f"Rollouts for each `{TASK}`, so that they form a group."
    )
    step: int = 0


class Parameters(BaseModel):
    input: Any
    instructions: Any = None
    tools: Any = None


class Usage(BaseModel):
    output_tokens: int | None = None


class Response(BaseModel):
    id: Any = None
    output: list[dict[str, Any]]
    usage: Usage | None = None


class Verify(BaseModel):
    """A dataset row with its rollout, in the format of OpenAI's Responses API."""

    model_config = ConfigDict(extra="allow")

    responses_create_params: Parameters
    response: Response


class Verified(Verify):
    """The request, with these and each component's score added."""

    reward: float
    reward_components: dict[str, float] | None = Field(None, description="Weighted: their sum is `reward`.")
    mask_sample: bool
    failure_kind: str | None
    failure_reason: str | None


class Responses(BaseModel):
    verify_responses: list[dict[str, Any]]


def routes(transport: StoreTransport, retries: IdempotencyCache) -> APIRouter:
    router, adapters = APIRouter(prefix="/nemo-gym", tags=["trainers"]), AdapterCache(transport)

    @router.post("/verify", response_model=Verified)
    async def verify(request: Request, body: Verify, options: Annotated[GymOptions, Query()]) -> JsonReply:
        """Score one rollout. A failure that masks it gives `mask_sample`."""
        adapter, started = adapters.get(GROUPED if options.size else ALONE, options), time.monotonic()
        row = await request.json()
        call = _call(adapter, options, body, row)
        rubric = adapter.rubrics[call["rubric"]]
        adapter.step_for(call["rubric"], options.step if "step" in request.query_params else None)
        if taken := rubric.weights.keys() & {*_ASKED, *_ANSWERED, "agent_ref", "instance_config"}:
            raise ConfigError(f"NeMo Gym has a field `{min(taken)}` of its own; rename that component")
        one = await retries.once(request, lambda: adapter.score(**call))
        # A row that is verified again must not keep its earlier scores.
        echo = {
            key: value for key, value in row.items() if key not in _ANSWERED and key not in rubric.weights
        }
        return JsonReply(
            echo | _answer(adapter, rubric, one, row, options.step) | _logs(one, time.monotonic() - started)
        )

    @router.post("/aggregate_metrics", response_model=Metrics)
    def aggregate_metrics(body: Responses) -> JsonReply:
        """Statistics of the rows' top-level numbers, for each task and for all."""
        return JsonReply(vars(aggregate(body.verify_responses)))

    return router


def _call(adapter: TrainerAdapter, options: GymOptions, body: Verify, row: dict[str, Any]) -> dict[str, Any]:
    asked, response = body.responses_create_params, body.response
    own = [key for key in row if key.startswith(("_ng_", "rewardline/"))]
    extra = row["extra"] if isinstance(row.get("extra"), dict) else {}
    call = options.fields(adapter, row, *USUAL_REFERENCES, skip=(*_ASKED, *_ANSWERED, *own))
    rubric = adapter.rubrics[call["rubric"]]
    given = [name for name in rubric.given if name in row]
    # These are one rollout's own, and siblings must agree on the rest.
    for key in [*given, "extra"] if extra else given:
        call["metadata"].pop(key, None)
    if asked.tools:
        call["metadata"].setdefault("tools", asked.tools)
    prompt = with_instructions(asked.input, asked.instructions)
    call.update(
        prompt=prompt,
        completion=[{k: v for k, v in item.items() if k not in _FOR_TRAINING} for item in response.output],
        length=response.usage and response.usage.output_tokens,
        # With no step, only this tells a later round's equal text from a retry, which gets the old result.
        extra={**extra, "response_id": response.id or secrets.token_hex(8)},
        scores={name: row[name] for name in given},
        step=options.step,
    )
    if options.size:
        name = row.get("_ng_group_id", row.get(TASK))
        if name is None:
            raise InputError(f"?size: needs each row's `{TASK}` or `_ng_group_id`")
        # Each dataset, and each collection, counts its tasks from 0.
        which = content_hash([prompt, row.get("agent_ref"), row.get("_ng_group_attempt")])[:8]
        call.update(group=f"{name}-{which}", size=options.size, position=row.get(ROLLOUT))
    return call


def _masked(one: RolloutResult, row: dict[str, Any]) -> dict[str, Any]:
    cause = next((error for error in (*one.errors.values(), one.error) if error), "not_applicable")
    older = row.get("instance_config")
    return {
        "reward": 0.0,  # Gym requires a number, and its own masked rows have this one
        "reward_components": {},
        "mask_sample": True,
        "failure_kind": f"rewardline:{cause.partition(':')[0]}",
        "failure_reason": why_masked(one),
        # Where older releases of NeMo RL look for the mask.
        "instance_config": (older if isinstance(older, dict) else {}) | {"mask_sample": True},
    }


def _answer(
    adapter: TrainerAdapter, rubric: Rubric, one: RolloutResult, row: dict[str, Any], step: int
) -> dict[str, Any]:
    scores: dict[str, Any] = {name: score for name, score in one.scores.items() if score is not None}
    if (value := adapter.value(one)) is None:
        return scores | _masked(one, row)
    answer = scores | {"reward": value, "mask_sample": False, "failure_kind": None, "failure_reason": None}
    # NeMo RL insists that they add up to the reward. A `neutral` one's value is not known here.
    [values] = component_values(rubric, [one])
    unknown = any(error and values[name] is None for name, error in one.errors.items())
    if adapter.output == "reward" and not unknown:
        weights = rubric.weights_at(step)
        parts = {name: weights[name] * each for name, each in values.items() if each is not None}
        if rubric.reward:
            parts[REST] = value - math.fsum(parts.values())
        answer["reward_components"] = parts
    return answer


def _logs(one: RolloutResult, waited: float) -> dict[str, float]:
    return {
        "rewardline/wait_seconds": waited,
        "rewardline/failure_rate": float(first_error(one) is not None),
        **{f"rewardline/{name}/failure_rate": float(bool(error)) for name, error in one.errors.items()},
    }
