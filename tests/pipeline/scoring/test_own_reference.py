import pytest

from rewardline._pipeline.analysis.replay.changes import components_to_rescore
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Outcome, Rollout
from rewardline._pipeline.scoring.conditions import for_scorer


def rubric(**keys):
    return Rubric(components={"a": {"type": "function", "function": "f", **keys}})


def seen(metadata, **keys):
    return for_scorer(rubric(**keys), "a", Rollout(0, "p", "c", "the group's", metadata), {})


def test_the_scorer_and_the_gate_see_it():
    assert seen({"x": ["t"]}, reference="metadata.x", when="reference == ['t']").reference == ["t"]
    assert seen({"x": 4.0}, reference="metadata.x").reference == "4"
    assert seen({"x": 4}).reference == "the group's"


@pytest.mark.parametrize("keys", [{}, {"when": "step == 0"}, {"when": "reference == 'x'"}])
@pytest.mark.parametrize("reference", ["metadata.x", "{'tests': metadata.x}", "1 / 0"])
def test_one_that_cannot_be_evaluated_is_invalid(reference, keys):
    failure = seen({}, reference=reference, **keys).score
    assert (failure.kind, failure.message[:11]) == ("invalid", "reference: ")


def test_a_gate_can_excuse_its_absence():
    assert seen({}, reference="metadata.x", when="metadata.x is defined") == Outcome(None)


@pytest.mark.parametrize("keys", [{"reference": "tests"}, {"reference": "extra.x", "scope": "group"}])
def test_its_names_are_checked(keys):
    with pytest.raises(ValueError, match="nothing defines"):
        rubric(**keys)


def test_a_replay_scores_anew_under_another():
    assert components_to_rescore(rubric(), rubric(reference="metadata.x"), {}) == {
        "a": "has another `reference`"
    }
