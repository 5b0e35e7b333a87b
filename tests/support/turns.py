"""Completions of several turns, and a store whose `given` scores pass through the workers' own code."""

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.turns import turn_count
from rewardline._pipeline.rollouts.types import Outcome
from rewardline._pipeline.scoring.conditions import for_scorer
from rewardline._pipeline.scoring.groups import check_group
from rewardline._pipeline.store.queue import leases
from rewardline._pipeline.store.rows.rollouts import load_rollouts
from rewardline._pipeline.store.rows.rubrics import load_rubric
from rewardline._pipeline.store.rows.scores import load_scores
from rewardline._workers.runtime.score_rows import rows_of

BY_TURN = {"type": "given", "scope": "turn"}


def talk(*said):
    """An assistant message for each, with a tool's answer between them."""
    messages = []
    for text in said:
        messages += [{"role": "assistant", "content": str(text)}, {"role": "tool", "content": f"saw {text}"}]
    return messages[:-1]


def turn_rubric(turns=None, advantage=None, **components):
    options = {"estimator": "dr_grpo", "turns": turns or {}} | (advantage or {})
    return {"components": components or {"step": BY_TURN}, "advantage": options}


def earning(*rollouts, **fields):
    """A group in which each turn is given the score `step` that it says."""
    scores = {"step": [list(each) for each in rollouts]} | fields.pop("scores", {})
    return {
        "id": "g",
        "prompt": "p",
        "completions": [talk(*each) for each in rollouts],
        "scores": scores,
    } | fields


def submitted(store, spec, *groups):
    rubric = Rubric.model_validate(spec)
    return store.submit(*(check_group(each, {}, {"default": rubric}) for each in groups), rubric=rubric).id


def scored(store, spec, *groups):
    batch_id = submitted(store, spec, *groups)
    work(store)
    return store.results(batch_id)


def work(store, mend=lambda outcome: outcome):
    while lanes := store.do(leases.due_lanes, "rules"):
        store.do(_score_lane, lanes[0], mend)
    store.aggregate()


def _score_lane(connection, lane, mend):
    rubric, name, settled = load_rubric(connection, lane.rubric_hash), lane.component, []
    component = rubric.components[name]
    for lease in leases.claim(connection, lane, "test", 10_000):
        [rollout] = load_rollouts(connection, [lease.rollout_id]).values()
        seen = for_scorer(rubric, name, rollout, load_scores(connection, [rollout.id])[rollout.id])
        outcome = mend(seen if isinstance(seen, Outcome) else component.outcome(name, seen))
        settled.append((lease, rows_of(rollout.id, name, component, outcome, turn_count(rollout.completion))))
    leases.settle(connection, "test", settled)
