"""What an `http` component sends for a rollout, and how the answer is read."""

import json
from collections.abc import Mapping
from typing import Any

from rewardline._pipeline.common.json_values import shortened, to_json, to_jsonable
from rewardline._pipeline.components.http import Http
from rewardline._pipeline.rollouts.responses_items import to_items
from rewardline._pipeline.rollouts.text import as_messages, completion_text, variables
from rewardline._pipeline.rollouts.types import LARGEST_SCORE, Failure, Message, Rollout
from rewardline._workers.endpoints.errors import Unreadable

_SENT = ("prompt", "completion", "messages", "reference", "metadata", "extra")
# A row of an earlier collection has these, and Gym's servers repeat what they are sent.
_GYM_ANSWERS = ("reward", "reward_components", "mask_sample", "failure_kind", "failure_reason")


def request_of(component: Http, rollout: Rollout) -> dict[str, Any]:
    if component.protocol == "nemo_gym":
        return _gym_row(component, rollout)
    names = variables(rollout, component.view, component.marks)
    return {name: names[name] for name in _SENT}


def _gym_row(component: Http, rollout: Rollout) -> dict[str, Any]:
    row = {**rollout.metadata, **rollout.extra}
    if isinstance(rollout.reference, Mapping):
        row |= rollout.reference
    elif rollout.reference is not None:
        row["expected_answer"] = rollout.reference
    tools = [_gym_tool(tool) for tool in row["tools"]] if isinstance(row.get("tools"), list) else []
    output = to_items(_turns(component, rollout), generated=True)
    response = {
        "id": "rewardline",
        "object": "response",
        "created_at": 0,
        "model": "policy",
        "output": output,
    }
    return {key: row[key] for key in row if key not in (*_GYM_ANSWERS, *(component.outputs or ()))} | {
        "responses_create_params": {"input": to_items(as_messages(rollout.prompt, "user")), "tools": tools},
        "response": response | {"parallel_tool_calls": True, "tool_choice": "auto", "tools": tools},
    }


def _gym_tool(tool: Any) -> Any:
    """The Responses API has no `function` level, and Gym requires these keys."""
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict) or tool.get("type", "function") != "function":
        return tool
    return {"type": "function", "parameters": None, "strict": False, **function}


def _turns(component: Http, rollout: Rollout) -> list[Message]:
    if isinstance(rollout.completion, str):
        return as_messages(completion_text(rollout, component.view, component.marks), "assistant")
    if component.view != "answer":
        return rollout.completion
    turns, prompt = [], rollout.prompt
    for turn in rollout.completion:
        if turn["role"] == "assistant":
            turn = turn | {"content": completion_text(Rollout(0, prompt, [turn]), "answer", component.marks)}
            prompt = ""  # it can open only the first turn's reasoning
        turns.append(turn)
    return turns


def answer_in(component: Http, text: str, request: Mapping[str, Any]) -> dict[str, Any]:
    """The answer as an object, less what only repeats the request. Raises Unreadable."""
    try:
        answer = to_jsonable(json.loads(text))
    except (ValueError, RecursionError):
        raise Unreadable(f"no score: the answer is not JSON: {shortened(text, 200)!r}") from None
    if not isinstance(answer, dict):
        return {"score": answer}
    own = ["instance_config", *(component.outputs or ())]
    return {key: value for key, value in answer.items() if key in own or key not in request}


def scores_in(component: Http, answer: Mapping[str, Any]) -> dict[str, float] | Failure:
    """Raises Unreadable. A null is no score: it may as well mean that the service has failed."""
    found = answer
    if component.protocol == "nemo_gym":
        older = answer.get("instance_config")
        if answer.get("mask_sample") or (isinstance(older, dict) and older.get("mask_sample")):
            why = ": ".join(str(answer[key]) for key in ("failure_kind", "failure_reason") if answer.get(key))
            return Failure("rejected", f"the server masks this rollout ({why or 'no reason given'})")
        parts = answer.get("reward_components")
        found = {**answer, **(parts if isinstance(parts, dict) else {})}
    key = "score" if "score" in answer and component.protocol == "json" else "reward"
    scores = (
        {name: found.get(name) for name in component.outputs}
        if component.outputs
        else {"score": answer.get(key)}
    )
    checked = {}
    for name, score in scores.items():
        if not (isinstance(score, int | float) and abs(score) <= LARGEST_SCORE):
            wanted = f"`{name}`" if component.outputs else "`score` or `reward`"
            raise Unreadable(f"no score: {wanted} should be a number, in {shortened(to_json(answer), 200)}")
        checked[name] = float(score)
    return checked
