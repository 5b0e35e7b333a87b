"""The adapter under TRL's real trainers, with real workers."""

import functools
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from ops.harness.gateway import TOKEN, Gateway
from ops.harness.servers import free_port
from rewardline import ConfigError, InputError
from rewardline._pipeline.trainers import RewardsDown
from rewardline.trainers.trl import reward_function, reward_functions
from tests.support.trl_trainer import SUMS, advantages_of, make_trainer, scored_by_async_loop

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*experimental")

ROOT = Path(__file__).parents[3]
FUNCTIONS = """
def is_right(completion, reference):
    return float(completion.split()[0] == reference)

def style(completion):
    if "boom" in completion:
        raise RuntimeError("no style")
    return len(completion) / 10

def turns(extra):
    return extra["turns"]
"""
CORRECT = {"type": "function", "function": "is_right"}
STYLE = {"type": "function", "function": "style", "weight": 0.3}
GATED = {"correct": CORRECT, "style": STYLE | {"when": "correct > 0"}}
RUBRICS = {
    "default": {"components": GATED},
    "gdpo": {"components": GATED, "advantage": {"estimator": "gdpo"}},
    "rloo": {"components": GATED, "advantage": {"estimator": "rloo"}},
    "neutral": {"components": {"correct": CORRECT, "style": STYLE | {"on_failure": "neutral"}}},
    "unmasked": {"components": {"style": STYLE | {"weight": 2, "on_failure": -1}}},
    "formula": {"components": GATED, "reward": "correct * style"},
    "by_token": {"components": GATED, "advantage": {"estimator": "gdpo", "convention": "verl"}},
    "turns": {"components": {"turns": {"type": "function", "function": "turns"}, "won": {"type": "given"}}},
}
CONFIG = {
    "functions": {name: f"functions.py:{name}" for name in ("is_right", "style", "turns")},
    "rubrics": RUBRICS,
}
# Two groups. The third rollout is masked, and `style` does not apply to the wrong answers.
SAYS = ["4", "4 it is", "4 boom", "5", "4 for sure", "3", "4 ok", "4"]
REWARDS = [1.03, 1.21, None, 0, 1.3, 0, 1.12, 1.03]
GDPO = {"multi_objective_aggregation": "normalize_then_sum"}


@pytest.fixture(scope="module")
def stack(deploy):
    with deploy("embedded", CONFIG, FUNCTIONS) as deployment:
        deployment.client()  # holds the workers for the whole file
        yield deployment


@pytest.fixture
def make(stack, request):
    """Makes reward functions for a run of this test's own. `make.stored` reads that run."""
    made, run = [], request.node.name

    def make(factory, **options):
        with mock.patch.dict(os.environ, stack.env):
            functions = factory(stack.config, run, **options)
        made.extend(functions if isinstance(functions, list) else [functions])
        return functions

    make.stored = functools.partial(stored, stack, run)
    yield make
    for function in made:
        function.close()


def stored(stack, run, columns):
    order = "ORDER BY split DESC, step, group_id, position"
    rows = stack.sql(f"SELECT {columns} FROM rollout_rewards WHERE run = :run {order}", run=run)
    return rows if "," in columns else [value for (value,) in rows]


def trained(functions, says=SAYS, **settings):
    trainer = make_trainer(functions, says, **settings)
    trainer.train()
    return trainer


def close_to(values):
    return pytest.approx(values, abs=1e-4)


def handed(trainer, name):
    return [None if value != value else value for value in trainer._logs["rewards"][name]]


def constant(completions, **_):
    return [1.0] * len(completions)


def test_one_function_hands_over_rewards_and_logs_components(make, caplog):
    trainer = trained(make(reward_function))
    assert handed(trainer, "rewardline") == close_to(REWARDS)
    assert advantages_of(trainer) == close_to(make.stored("advantage"))
    assert advantages_of(trainer)[2] == 0
    assert make.stored("length") == [len(text) + 1 for text in SAYS]
    assert "records others" not in caplog.text

    logged = trainer.state.log_history[0]
    assert logged["rewardline/correct/mean"] == 6 / 8
    assert logged["rewardline/style/failure_rate"] == logged["rewardline/masked_rate"] == 1 / 8
    assert logged["rewardline/wait_seconds"] > 0
    errors = list(trainer._logs["extra"]["rewardline/error"])
    assert "no style" in errors.pop(2) and not any(errors)


@pytest.mark.parametrize(
    ("rubric", "settings"),
    [
        ("default", {}),
        ("gdpo", GDPO),
        ("gdpo", GDPO | {"reward_weights": [1, 0.3]}),
        ("rloo", {"kind": "RLOO"}),
    ],
)
def test_trl_gets_our_advantages_from_the_components(make, stack, caplog, rubric, settings):
    functions = make(reward_functions, rubric=rubric)
    trainer = trained(functions, **settings)
    assert [(each.__name__, each.weight) for each in functions] == [("correct", 1), ("style", 0.3)]
    assert handed(trainer, "correct") == [1, 1, None, 0, 1, 0, 1, 1]
    assert handed(trainer, "style") == close_to([0.1, 0.7, None, None, 1.0, None, 0.4, 0.1])
    assert advantages_of(trainer) == close_to(make.stored("advantage"))
    assert stack.sql("SELECT count(*) FROM batches WHERE run = :run", run=functions[0].run) == [(1,)]
    assert "records others" not in caplog.text


@pytest.mark.parametrize(("rubric", "value"), [("neutral", 0.3), ("unmasked", -1)])
def test_a_failure_reaches_its_component_as_the_policy_says(make, rubric, value):
    trainer = trained(make(reward_functions, rubric=rubric))
    assert handed(trainer, "style")[2] == close_to(value)
    assert advantages_of(trainer) == close_to(make.stored("advantage"))


def test_our_advantages_pass_through_unchanged(make):
    trainer = trained(make(reward_function, rubric="gdpo", output="advantage"), scale_rewards="none")
    assert handed(trainer, "rewardline")[2] is None
    assert advantages_of(trainer) == close_to(make.stored("advantage"))
    assert max(advantages_of(trainer)) > 0.5


def test_groups_are_trls_and_none_takes_the_id_of_another(make):
    """Each step generates twice, always for the same prompt and with the same completions."""
    trainer = trained(
        make(reward_functions),
        rows=SUMS[:1] * 4,
        max_steps=2,
        gradient_accumulation_steps=2,
        steps_per_generation=1,
        eval_rows=SUMS * 2,
        num_generations_eval=2,
        per_device_eval_batch_size=4,
    )
    assert trainer.evaluate()["eval_rewardline/correct/mean"] == 3 / 4
    groups = make.stored("split, step, group_id")
    expected = [("train", step, f"train-{step}-{at}") for step in (0, 1) for at in range(4) for _ in range(4)]
    assert groups == expected + [("eval", 2, f"eval-2-{at}") for at in range(4) for _ in range(2)]


def test_a_step_that_is_repeated_supersedes_its_first_try(make):
    function = make(reward_function)
    trained(function)
    trained(function, ["7"])
    assert make.stored("completion") == ["7"] * 8


def test_a_mixed_chat_dataset_is_routed_by_a_column(make):
    rows = [
        {"prompt": [{"role": "user", "content": "2+2?"}], "solution": "4", "source": source}
        for source in ("sums", "prose")
    ]
    functions = make(reward_functions, rubric_field="source", rubric={"sums": "default", "prose": "unmasked"})
    trainer = trained(functions, rows=rows)
    weights = {each.__name__: each.weight for each in functions}
    assert weights == {"correct": 1, "default/style": 0.3, "unmasked/style": 2}
    assert advantages_of(trainer) == close_to(make.stored("advantage"))
    assert make.stored("rubric") == ["default"] * 4 + ["unmasked"] * 4
    assert json.loads(make.stored("metadata")[0]) == {"source": "sums"}

    with pytest.raises(InputError, match="no rubric is for `source` 'code'"):
        trained(functions, rows=[rows[0], rows[1] | {"source": "code"}])


def test_the_fields_of_a_rollout_func_are_extras_and_given_scores(make):
    own = {"turns": [1, 2, 3, 4, 5, 5, 5, 5], "won": [0.5, None, float("nan"), 0, 1, 1, 1, 1]}

    def rollout_func(prompts, trainer):
        tokens = [[7, 8]] * len(prompts)
        return {"prompt_ids": tokens, "completion_ids": tokens, "logprobs": None, **own}

    trainer = trained(make(reward_function, rubric="turns"), rollout_func=rollout_func)
    assert handed(trainer, "rewardline") == [1.5, 2, None, 4, 6, 6, 6, 6]


def test_a_rollout_is_scored_against_its_own_problem(make):
    def another_answer_for_the_last(function):
        @functools.wraps(function, updated=())
        def changed(answer, **given):
            return function(answer=[*answer[:-1], "5"], **given)

        return changed

    trainer = trained(another_answer_for_the_last(make(reward_function)), ["4"])
    assert handed(trainer, "rewardline") == close_to([1.03] * 7 + [0])
    with pytest.raises(InputError, match="compares a group's rollouts, and their `reference` differs"):
        trained(another_answer_for_the_last(make(reward_function, rubric="neutral")))


def test_three_dead_steps_stop_the_trainer(make):
    trainer = make_trainer(make(reward_function), ["4 boom"], max_steps=5)
    with pytest.raises(RewardsDown, match=r"3 steps running.*no style"):
        trainer.train()
    assert trainer.state.global_step == 2


@pytest.mark.parametrize(
    ("factory", "options", "cause"),
    [
        (reward_function, {"rubric": "gdpo"}, "would become GRPO"),
        (reward_function, {"rubric": "by_token", "output": "advantage"}, "TRL would subtract"),
        (reward_functions, {"rubric": "formula"}, "`reward` expression"),
        (reward_functions, {"rubric": {"a": "gdpo", "b": "default"}, "rubric_field": "x"}, "one estimator"),
    ],
)
def test_a_rubric_that_the_mode_cannot_honour_is_refused(make, factory, options, cause):
    with pytest.raises(ConfigError, match=cause):
        make(factory, **options)


@pytest.mark.parametrize(
    ("factory", "options", "settings", "cause"),
    [
        (reward_functions, {"rubric": "gdpo"}, {}, "normalize_then_sum"),
        (reward_functions, {}, {"reward_weights": [1, 1]}, "gives `style` 1, and its rubric gives it 0.3"),
        (reward_function, {"output": "advantage"}, {}, 'scale_rewards="none"'),
        (reward_function, {"output": "advantage"}, GDPO | {"scale_rewards": "none"}, "scale the advantages"),
        (reward_function, {"output": "advantage"}, {"kind": "RLOO"}, "use GRPOTrainer"),
        (
            reward_function,
            {"output": "advantage"},
            {"scale_rewards": "none", "reward_weights": [2]},
            "weight",
        ),
    ],
)
def test_settings_that_change_the_meaning_are_refused(make, factory, options, settings, cause):
    with pytest.raises(ConfigError, match=cause):
        trained(make(factory, **options), **settings)
    assert make.stored("reward") == []


def test_a_component_may_not_be_left_out(make):
    with pytest.raises(ConfigError, match="lacks `style`"):
        trained(make(reward_functions)[:1])


def test_beside_other_functions_a_mask_would_count_as_zero_and_is_refused(make):
    with pytest.raises(ConfigError, match="TRL with other reward functions has no mask"):
        trained([make(reward_function), constant])
    trainer = trained([constant, *make(reward_functions, rubric="unmasked")])
    assert trainer.reward_weights.tolist() == [1, 2]
    assert advantages_of(trainer) == close_to(make.stored("advantage"))


def test_it_says_which_estimator_would_record_what_trl_trains_on(make, caplog):
    trained(make(reward_functions), scale_rewards="batch")
    assert caplog.text.count("`advantage: {estimator: dr_grpo, batch_norm: true}`") == 1


def test_it_can_be_called_without_a_trainer_and_after_pickling(make):
    correct, style = pickle.loads(pickle.dumps(make(reward_functions)))
    picture = [
        {"role": "user", "content": [{"type": "image", "image": object()}, {"type": "text", "text": "?"}]}
    ]
    call = {"prompts": [picture, picture, "1+3?"], "completions": ["4", "5", "4 boom"]}
    state = SimpleNamespace(global_step=7)
    assert correct(**call, reference=[4, 4, 4], trainer_state=state) == [1, 0, None]
    assert style(**call, reference=[4, 4, 4], trainer_state=state) == [0.1, None, None]
    assert sorted(make.stored("step, position")) == [(7, 0), (7, 0), (7, 1)]

    assert correct(**call, reference=[5, 5, 5]) == [0, 1, 0]
    assert style(**call, reference=[4, 4, 4]) == [0.1, None, None]
    assert correct(prompts=[], completions=[]) == []
    with pytest.raises(InputError, match="reference: has 1 entries for 3 completions"):
        correct(**call, reference=[4])
    correct.close()


@pytest.mark.parametrize("factory", [reward_function, reward_functions])
def test_the_async_trainer_sums_to_the_rubrics_reward_from_one_scoring(make, factory):
    functions = pickle.loads(pickle.dumps(make(factory)))  # as they reach its rollout process
    assert scored_by_async_loop(functions, SAYS[:4]) == close_to(REWARDS[:4])
    assert make.stored("reward") == close_to(REWARDS[:4])


def test_the_async_trainer_hands_over_whole_groups_on_any_number_of_ranks(make, monkeypatch):
    functions = make(reward_functions, rubric="neutral")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert scored_by_async_loop(functions, SAYS[:4]) == close_to([1.03, 1.21, 1.09, 0.03])


@pytest.mark.parametrize(
    ("factory", "options", "cause"),
    [
        (reward_functions, {"rubric": "gdpo"}, "would sum its components first"),
        (reward_function, {"output": "advantage"}, "would scale the advantages again"),
    ],
)
def test_what_the_async_trainer_would_change_is_refused(make, factory, options, cause):
    with pytest.raises(ConfigError, match=f"AsyncGRPOTrainer {cause}"):
        scored_by_async_loop(make(factory, **options), SAYS[:4])


def test_a_trainer_that_cannot_be_given_the_weights_is_told_them(make, caplog):
    call = {"prompts": ["?"], "completions": ["4"], "completion_ids": [[1]], "reference": ["4"]}
    state = SimpleNamespace(global_step=0)
    assert [each(**call, trainer_state=state) for each in make(reward_functions)] == [[1], [0.1]]
    assert caplog.text.count("must weigh `correct` by 1, `style` by 0.3") == 1


def test_part_of_a_group_is_not_taken_for_the_whole(make, monkeypatch):
    function = make(reward_function, rubric="neutral")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ConfigError, match="may hold part of one"):
        function(prompts=["2+2?"], completions=["4"], reference=["4"])


def test_importing_it_imports_no_trainer():
    blocked = "import sys; sys.modules.update(dict.fromkeys(['trl', 'torch', 'accelerate', 'transformers']))"
    subprocess.run([sys.executable, "-c", f"{blocked}; import rewardline.trainers.trl"], check=True)


@pytest.mark.thorough
def test_two_processes_share_a_group(stack):
    """Three groups of four on two ranks: each holds half of the second."""
    rows = [{"prompt": f"{at}?", "answer": "4", "source": "gdpo"} for at in range(3)]
    shared = {"says": SAYS[:7], "rows": rows, "per_device_train_batch_size": 6, "ddp_backend": "gloo"}
    routed = {"rubric_field": "source", "rubric": {"gdpo": "default"}}
    jobs = [
        ("reward_functions", {"run": "ranks-gdpo", "rubric": "gdpo"}, GDPO),
        (
            "reward_function",
            {"run": "ours", "rubric": "gdpo", "output": "advantage"},
            {"scale_rewards": "none"},
        ),
        ("reward_function", {}, {}),  # each rank makes up its own name for the run
        ("reward_functions", routed, {"rows": [*rows[:2], rows[2] | {"source": "code"}]}),
        ("reward_function", {}, {"says": ["4 boom"], "max_steps": 5}),
    ]
    jobs = [{"make": make, "options": options, "trainer": shared | own} for make, options, own in jobs]
    port = free_port()
    meeting = f"MASTER_ADDR=127.0.0.1 MASTER_PORT={port} WORLD_SIZE=2 GLOO_SOCKET_IFNAME=lo".split()
    script = [f"PYTHONPATH={ROOT}", sys.executable, "-m", "tests.support.trl_trainer", json.dumps(jobs)]
    ranks = [stack.spawn(["env", *meeting, f"RANK={at}", f"LOCAL_RANK={at}", *script]) for at in (0, 1)]
    assert [rank.wait() for rank in ranks] == [0, 0]

    for rank in (0, 1):
        theirs, ours, unnamed, unmatched, dead = json.loads((stack.folder / f"rank-{rank}.json").read_text())
        for found, run in ((theirs, "ranks-gdpo"), (ours, "ours")):
            assert stored(stack, run, "completion") == SAYS[:7] + SAYS[:5]
            assert stored(stack, run, "position") == [0, 1, 2, 3] * 3
            assert found["advantages"] == close_to(stored(stack, run, "advantage"))
        assert unnamed["log"]["rewardline/masked_rate"] == close_to(2 / 12)
        assert "no rubric is for `source` 'code'" in unmatched["error"]
        assert dead["error"].startswith("RewardsDown")


@pytest.mark.thorough
def test_through_a_gateway(deploy, monkeypatch):
    with deploy("embedded", CONFIG, FUNCTIONS) as deployment:
        monkeypatch.setenv("REWARDLINE_URL", Gateway(deployment).url)
        monkeypatch.setenv("REWARDLINE_TOKEN", TOKEN)
        functions = reward_functions(run="remote", rubric="gdpo")
        trainer = trained(functions, **GDPO)
        functions[0].close()
        assert advantages_of(trainer) == close_to(stored(deployment, "remote", "advantage"))
