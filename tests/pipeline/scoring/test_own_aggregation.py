import pytest
from pytest import approx

from rewardline import ConfigError, InputError
from rewardline._pipeline.analysis.replay.changes import components_to_rescore
from rewardline._pipeline.config.advantage import AdvantageOptions
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure, Rollout
from rewardline._pipeline.scoring.advantages import group_advantages
from rewardline._pipeline.scoring.conditions import for_scorer
from rewardline._pipeline.scoring.groups import check_group
from rewardline._pipeline.trainers.compatibility import RubricRouter, TrainerCapabilities
from rewardline._pipeline.trainers.trl.settings import require_centred
from tests.support.operated_store import FUNCTION, checked


@pytest.mark.parametrize(
    ("estimator", "rewards", "lengths", "advantages"),
    [
        ("maxrl", [1, 0, 0, 0, None], [], [3, -1, -1, -1, 0]),
        ("maxrl", [0, 0], [], [0, 0]),
        ("maxrl", [0.1, 0.2, -0.3], [], [0, 0, 0]),
        ("maxrl", [-1, -3], [], [0.5, -0.5]),
        ("opo", [1, None, 0], [30, None, 10], [0.25, 0, -0.75]),
        ("opo", [1, 0], [0, 0], [0.5, -0.5]),
        ("none", [2, 2, None], [], [2, 2, 0]),
    ],
)
def test_estimators(estimator, rewards, lengths, advantages):
    found = group_advantages(
        AdvantageOptions(estimator=estimator), rewards, {"a": rewards}, {"a": 1}, lengths
    )
    assert found.scalar == found.components["a"] == approx(advantages)


def test_opo_in_the_store(store):
    rubric = Rubric(components={"a": FUNCTION}, advantage={"estimator": "opo"})
    with pytest.raises(InputError, match="lengths: are required, since opo"):
        check_group({"prompt": "p", "completions": ["1"]}, {}, {"default": rubric})
    [result] = store.results(
        store.scored(checked("g", "1", "crash", "0", lengths=[30, 99, 10]), rubric=rubric)
    )
    assert result.advantages == [0.25, 0, -0.75]


@pytest.mark.parametrize("estimator", ["dr_grpo", "gdpo"])
def test_a_weight_follows_the_step(store, estimator):
    advantage = {"estimator": estimator, "batch_norm": False}
    rubric = Rubric(components={"a": FUNCTION | {"weight": "6 / (3 - step)"}}, advantage=advantage)
    groups = [checked("g", "1", "0", step=step) for step in (0, 2, 3)]
    first, later, broken = store.results(store.scored(*groups, rubric=rubric))
    assert (first.rewards, later.rewards, broken.rewards) == ([2, 0], [6, 0], [None, None])
    assert later.advantages == approx([3 * each for each in first.advantages]) and later.advantages[0] > 0
    assert broken.errors[0].startswith("invalid: weight: at step 3")


def test_scores_are_raw_and_a_failure_is_none():
    several = FUNCTION | {"outputs": {"x": 2, "y": 1}}
    components = {"a": FUNCTION | {"on_failure": 5}, "b": several, "c": FUNCTION | {"needs": ["a", "b"]}}
    rubric = Rubric(components=components)
    stored = {"a": Failure("crash", ""), "b.x": 0.5, "b.y": None}
    assert for_scorer(rubric, "c", Rollout(0, "p", "c"), stored).scores == {
        "a": None,
        "b.x": 0.5,
        "b.y": None,
    }
    assert components_to_rescore(rubric, rubric, {"a": "changed"}) == {"a": "changed", "c": "needs `a`"}


@pytest.mark.parametrize(
    ("keys", "advantage", "cause"),
    [
        ({"needs": "x"}, {}, "a.needs: the rubric has no component 'x'"),
        ({"needs": "a"}, {}, "a.needs: these wait for each other"),
        ({"weight": "step * length"}, {}, "a.weight: it can use only `step`"),
        ({"weight": "1 / step"}, {}, "a.weight: at step 0"),
        ({"weight": "heavy"}, {}, "a.weight: should be a valid number"),
        ({}, {"estimator": "none", "batch_norm": True}, "takes no batch_norm"),
    ],
)
def test_mistakes(keys, advantage, cause):
    rubric = {"components": {"a": FUNCTION | keys}, "advantage": advantage}
    with pytest.raises(ConfigError, match=cause):
        load_config({"functions": {"f": "f.py:f"}, "rubrics": {"default": rubric}})


def router(rubric, output="reward", **capabilities):
    return RubricRouter(TrainerCapabilities("T", "batch", True, **capabilities), {"default": rubric}, output)


@pytest.mark.parametrize("estimator", ["maxrl", "opo", "none"])
def test_a_trainer_must_take_our_advantages(estimator):
    rubric = Rubric(components={"a": FUNCTION}, advantage={"estimator": estimator})
    with pytest.raises(ConfigError, match="which T would replace by its own"):
        router(rubric)
    rubrics = router(rubric, "advantage").rubrics
    if estimator == "maxrl":
        require_centred(rubrics)
    else:
        with pytest.raises(ConfigError, match="TRL would subtract that mean; choose another estimator"):
            require_centred(rubrics)


def test_a_trainer_must_give_the_step_and_leave_the_weights_to_us():
    rubric = Rubric(components={"a": FUNCTION | {"weight": "min(step / 10, 1)"}})
    assert router(rubric).step_for("default", 0) == 0
    with pytest.raises(ConfigError, match="does not say which step"):
        router(rubric).step_for("default", None)
    with pytest.raises(ConfigError, match="does not say which step"):
        router(rubric, gives_step=False)
    with pytest.raises(ConfigError, match="fixed weight"):
        router(rubric, takes="components")
