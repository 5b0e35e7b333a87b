"""Turns through the store and the commands that read it, on both databases."""

import json
from dataclasses import replace

import pytest
import yaml

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure
from rewardline._pipeline.scoring.groups import check_group
from rewardline._pipeline.store.admin.cancel import cancel_run
from rewardline._pipeline.store.admin.prune import PruneFilter, prune_old
from rewardline._pipeline.store.admin.retry import retry_failures
from rewardline._pipeline.store.queries.failures import Selection
from rewardline._pipeline.store.queue import poll, singles
from rewardline.cli._evaluate import evaluate
from rewardline.cli._export import export
from rewardline.cli._inspect import show
from rewardline.cli._replay import replay
from tests.support.turns import BY_TURN, earning, scored, submitted, turn_rubric, work

# Returns [3, 2] and [1, 0, 0]; the rollouts' advantages are 1 and -1. The third has too few scores.
GROUP = earning([1, 2], [1, None, 0], [5, 5], scores={"step": [[1, 2], [1, None, 0], [5]]})
ADVANTAGES = [[2, 2], [-2, -2, -1], [0, 0]]


def view(store, columns="advantage", name="turn_advantages"):
    return store.sql(f"SELECT {columns} FROM {name} WHERE run = 'run' ORDER BY group_id, position, turn")


def lines(done):
    assert done.exit_code in (0, 1), done.output
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_results_and_views_agree_and_a_masked_rollout_gets_zeros(store):
    [result] = scored(store, turn_rubric(), GROUP)
    assert (result.rewards, result.turn_advantages) == ([3, 1, None], ADVANTAGES)
    assert result.components["step"].turn_scores == [[1, 2], [1, None, 0], None]
    assert view(store, "position, turn, reward, discounted_return, advantage, mask") == [
        *[(0, 1, 1, 3, 2, 1), (0, 2, 2, 2, 2, 1)],
        *[(1, 1, 1, 1, -2, 1), (1, 2, 0, 0, -2, 1), (1, 3, 0, 0, -1, 1)],
        *[(2, 1, None, None, 0, 0), (2, 2, None, None, 0, 0)],
    ]
    assert view(store, "score", "turn_scores") == [(1,), (2,), (1,), (None,), (0,)]


def test_a_rubric_without_turns_has_no_trace_of_them(store):
    [result] = scored(store, {"components": {"n": {"type": "given"}}}, earning([1], scores={"n": [1]}))
    assert "turn" not in json.dumps(result.to_dict())
    assert "turn" not in store.command(export, "run").stdout + store.command(show, "g", "--json").stdout
    assert view(store) == view(store, "score", "turn_scores") == []


def test_gates_failure_numbers_outputs_and_weights_by_step_reach_the_turns(store):
    spec = turn_rubric(
        step=BY_TURN | {"weight": "step / 2", "when": "outcome > 0", "on_failure": -3, "reduce": "min"},
        parts=BY_TURN | {"outputs": {"a": 10}},
        outcome={"type": "given", "weight": 100},
    )
    given = {"step": [[1, 2], [1, 2], [1]], "parts.a": [[1, 0], None, [0, 0]], "outcome": [1, 0, 1]}
    [result] = scored(store, spec, earning([0, 0], [0, 0], [0, 0], scores=given, step=4))
    assert result.rewards == [112, 0, 94]
    assert view(store, "reward") == [(12,), (104,), (0,), (0,), (0,), (94,)]


def test_the_rollouts_share_is_taken_after_its_batch_is_scaled(store):
    spec = turn_rubric({"episode_weight": 0.5}, {"batch_norm": True})
    first, second = scored(store, spec, GROUP, earning([10], [0], id="h"))
    assert first.advantages[0] != 1
    assert first.turn_advantages[0] == [0.5 * first.advantages[0] + 1] * 2
    assert second.turn_advantages[1] == [0.5 * second.advantages[1] - 5]
    flat = [each for group in (first, second) for rollout in group.turn_advantages for each in rollout]
    assert [each for (each,) in view(store)] == pytest.approx(flat, abs=1e-12)


def test_single_rollouts_that_are_replaced_or_never_arrive(store):
    rubric = Rubric.model_validate(turn_rubric())

    def send(position, *scores):
        single = check_group(earning(scores), {}, {"default": rubric})
        sent = singles.RolloutSubmission("run", single, rubric, 3, position, True)
        return store.do(singles.add_rollouts, [sent])[0][0]

    replaced, first, _ = send(0, 7, 7, 7), send(0, 1, 2), send(1, 1, None, 0)
    work(store)
    [alone] = store.do(poll.rollout_results, [(first, False)])
    assert (alone.turn_scores, alone.turn_advantages) == ({"step": [1, 2]}, None)
    batch_id = store.collect("g")
    store.aggregate()
    assert store.results(batch_id)[0].turn_advantages == [*ADVANTAGES[:2], []]
    found = store.do(poll.rollout_results, [(replaced, True), (first, True)])
    assert [each.turn_advantages for each in found] == [[0, 0, 0], [2, 2]]


def test_cancel_gives_zeros_retry_mends_them_and_prune_drops_them(store):
    batch_id = submitted(store, turn_rubric(), earning([1, 2], [1, None, 0]))
    cancel_run(store.database, "run")
    store.aggregate()
    assert store.results(batch_id)[0].turn_advantages == [[0, 0], [0, 0, 0]]

    submitted(store, turn_rubric(), earning([1, 2], [1, None, 0]))
    work(
        store, lambda found: replace(found, score=Failure("crash", "no")) if found.score == [1, 2] else found
    )
    assert view(store) == [(0,)] * 5
    retry_failures(store.database, Selection("run"), lambda _: None)
    work(store)
    assert view(store) == [(2,), (2,), (-2,), (-2,), (-1,)]

    prune_old(store.database, PruneFilter("run", 1e12))
    assert store.count("turn_results") == 0


def test_show_export_and_evaluate(store):
    scored(store, turn_rubric(), GROUP)
    [shown] = lines(store.command(show, "g", "--json"))
    first = {"turn": 1, "reward": 1, "discounted_return": 3, "advantage": 2, "scores": {"step": 1}}
    assert shown["rollouts"][0]["turns"][0] == first
    words = " ".join(store.command(show, "g").stdout.replace("─", "").split())
    assert "turn step reward return advantage 1 1 1 3 2 2 2 2 2 2" in words

    rows = lines(store.command(export, "run"))
    assert [row["turn_advantages"] for row in rows] == ADVANTAGES
    assert [row["turn_scores.step"] for row in rows] == [[1, 2], [1, None, 0], None]
    rows = lines(store.command(export, "run", "--turns"))
    found = [(row["position"], row["turn"], row["scores.step"], row["advantage"]) for row in rows]
    assert found[1:5] == [(0, 2, 2, 2), (1, 1, 1, -2), (1, 2, None, -2), (1, 3, 0, -1)]

    [tables] = lines(store.command(evaluate, "run", "--json"))
    assert [list(row.values()) for row in tables["turns"]] == [
        ["train", 1, 1, 2, 1, 2, 2, 0],
        ["train", 2, 2, 2, 1, 1, 2, 0],
        ["train", 3, 4, 1, 0, 0, 1, 1],
    ]
    assert "abs_advantage" in store.command(evaluate, "run").stdout


def test_replay_adds_turn_advantages_to_stored_scores_or_says_why_it_cannot(store, tmp_path):
    [before] = scored(store, turn_rubric(advantage={"turns": None}), GROUP)
    assert before.turn_advantages is None and before.components["step"].turn_scores[0] == [1, 2]

    def again(turns):
        (tmp_path / "new.yaml").write_text(yaml.safe_dump({"rubrics": {"default": turn_rubric(turns)}}))
        done = store.command(replay, "run", "--config", str(tmp_path / "new.yaml"))
        return lines(done)[0], " ".join(done.stderr.split())

    assert again({})[0]["turn_advantages"] == ADVANTAGES
    line, said = again({"gamma": 0, "episode_weight": 0})
    assert line["turn_advantages"] == [[0, 1], [0, -1, 0], [0, 0]]
    assert "0 of 7 turn advantages changed sign; 3 became 0" in said
    line, _ = again({"compare": "state"})
    assert (line["status"], line["turn_advantages"]) == ("failed", [[0, 0], [0, 0, 0], [0, 0]])
    assert line["errors"][0].startswith("invalid: `compare: state` needs `states`")
