"""Which rubrics a trainer may be given, and how rows reach them."""

import numpy as np
import pytest

from rewardline import ConfigError, InputError, RolloutResult
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.dataset_rows import row_fields
from rewardline._pipeline.trainers import Masked, TrainerCapabilities, component_values
from rewardline._pipeline.trainers.compatibility import RubricRouter

ALONE, GROUPED = (
    TrainerCapabilities("T", "rollout", masks=True),
    TrainerCapabilities("T", "group", masks=True),
)
BATCHED, UNMASKED = (
    TrainerCapabilities("T", "batch", masks=True),
    TrainerCapabilities("T", "batch", masks=False),
)


def rubric(on_failure="mask", reward=None, **advantage):
    components = {"a": {"type": "math", "on_failure": on_failure}, "b": {"type": "given", "on_failure": 0}}
    return Rubric.model_validate({"components": components, "reward": reward, "advantage": advantage})


def result(reward, a=None, error=None, advantage=None):
    return RolloutResult(
        reward=reward, scores={"a": a, "b": None}, errors={"a": error, "b": None}, advantage=advantage
    )


@pytest.mark.parametrize(
    ("trainer", "given", "output", "cause"),
    [
        (BATCHED, rubric(estimator="gdpo"), "reward", 'would become GRPO.*output="advantage"'),
        (ALONE, rubric(estimator="gdpo"), "reward", "would become GRPO.*another estimator"),
        (ALONE, rubric(), "advantage", "siblings for advantages"),
        (ALONE, rubric("neutral"), "reward", "siblings for `neutral`"),
        (GROUPED, rubric(estimator="gdpo"), "advantage", "batch_norm: false"),
        (
            TrainerCapabilities("T", "batch", True, "components"),
            rubric(reward="a * b"),
            "reward",
            "`reward` expression",
        ),
        (UNMASKED, rubric(), "reward", "could mask a rollout when `a` fails"),
        (UNMASKED, rubric("neutral"), "reward", "could mask"),
        (UNMASKED, rubric({"timeout": 0}), "reward", r"fails \(crash\)"),
        (BATCHED, rubric(), "rewards", "should be reward or advantage"),
    ],
)
def test_a_rubric_that_would_change_its_meaning_is_refused(trainer, given, output, cause):
    with pytest.raises(ConfigError, match=cause):
        RubricRouter(trainer, {"default": given}, output)


@pytest.mark.parametrize(
    ("trainer", "given", "output", "waits"),
    [
        (ALONE, rubric(), "reward", False),
        (GROUPED, rubric("neutral"), "reward", True),
        (GROUPED, rubric(estimator="gdpo", batch_norm=False), "advantage", True),
        (BATCHED, rubric(estimator="gdpo"), "advantage", True),
        (TrainerCapabilities("T", "batch", True, "components"), rubric(estimator="gdpo"), "reward", False),
        (UNMASKED, rubric({"timeout": -1, "default": 0}), "reward", False),
    ],
)
def test_a_rubric_that_keeps_its_meaning_is_taken(trainer, given, output, waits):
    assert RubricRouter(trainer, {"default": given}, output).waits_for_group("default") == waits


def test_a_column_routes_rows_and_an_unmatched_value_is_an_error():
    rubrics = {"math": rubric(), "code": rubric(), "unused": rubric(estimator="gdpo")}
    terms = RubricRouter(BATCHED, rubrics, rubric={"gsm8k": "math", 7: "code"}, rubric_field="info.source")
    assert [terms.rubric_for({"info": {"source": each}}) for each in ("gsm8k", 7)] == ["math", "code"]
    with pytest.raises(InputError, match=r"no rubric is for `info.source` 'aime', only for gsm8k, 7"):
        terms.rubric_for({"info": {"source": "aime"}})
    with pytest.raises(InputError, match=r"a row has no `info.source`, only question"):
        terms.rubric_for({"question": "?"})
    with pytest.raises(ConfigError, match="'unused' uses gdpo"):
        RubricRouter(BATCHED, rubrics, rubric_field="source")
    with pytest.raises(ConfigError, match="no 'default', only math, code, unused"):
        RubricRouter(BATCHED, rubrics)


def test_a_masked_rollout_is_never_a_number():
    rubrics, masked = {"default": rubric(0)}, result(None, error="cancelled: closed", advantage=0.0)
    assert RubricRouter(BATCHED, rubrics).value(result(2, advantage=0.5)) == 2
    assert RubricRouter(BATCHED, rubrics, "advantage").value(result(2, advantage=0.5)) == 0.5
    assert RubricRouter(BATCHED, rubrics, "advantage").value(masked) is None
    with pytest.raises(Masked, match="T has no mask: a: cancelled: closed"):
        RubricRouter(UNMASKED, rubrics).value(masked)


def test_components_are_given_after_their_failure_policies():
    policy = rubric({"timeout": -1, "crash": "neutral"})
    errors = [(-1, "timeout: slow"), (1, "crash: oops"), (None, "invalid: masks")]
    group = [result(3, a=3), *(result(reward, error=error) for reward, error in errors)]
    assert component_values(policy, group) == [{"a": a, "b": None} for a in (3, -1, 1, None)]


def test_a_row_gives_its_reference_and_the_rest_as_metadata(caplog):
    row = {
        "prompt": "p",
        "truth": {"answer": "4"},
        "level": np.int64(3),
        "sound": object(),  # a name of its own, since a process warns once of each
        "metadata": {"k": 1},
    }
    assert row_fields(row, ["label", "truth.answer"], skip=["prompt"]) == {
        "reference": "4",
        "prompt_id": None,
        "metadata": {"k": 1, "truth": {"answer": "4"}, "level": 3},
    }
    assert "the column `sound`" in caplog.text
    assert row_fields({"reference": 0, "label": 1}, ["label"])["reference"] == 0
