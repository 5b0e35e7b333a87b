"""What a function or `given` says of each turn, as the row that is stored."""

import numpy as np
import pytest

from rewardline import InputError
from rewardline._pipeline.components.function import Function
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.function_imports import UnusableFunction
from rewardline._pipeline.rollouts.functions import UserFunction
from rewardline._pipeline.rollouts.turns import turn_count
from rewardline._pipeline.rollouts.types import Failure, Outcome, Rollout
from rewardline._pipeline.scoring.groups import check_group
from rewardline._workers.runtime.score_rows import rows_of
from tests.support.turns import earning, talk, turn_rubric

THREE = talk("a", "b", "c")


def stored(function, completion=THREE, prompt="p", **keys):
    component = Function(type="function", function="f", scope="turn", **keys)
    rule = UserFunction(function).as_rule(component.view, component.marks, "turn")
    [outcome] = rule.call([Rollout(1, prompt, completion)])
    rows = rows_of(1, "n", component, outcome, turn_count(completion))
    return [(row["score"], row["turn_scores"], row["error"]) for row in rows]


@pytest.mark.parametrize(("reduce", "score"), [("sum", 4), ("mean", 2), ("min", 1), ("last", 3)])
def test_reduce_skips_turns_without_a_score(reduce, score):
    assert stored(lambda: [True, 3, None], reduce=reduce) == [(score, [1, 3, None], None)]
    assert stored(lambda: [None] * 3, reduce=reduce) == [(None, [None] * 3, None)]
    assert stored(lambda: None, reduce=reduce) == [(None, None, None)]


@pytest.mark.parametrize(
    ("returned", "error"),
    [
        ([1, 2], "got 2 scores for 3 turns"),
        ([1, 2, 3, 4], "got 4 scores for 3 turns"),
        ([], "got 0 scores for 3 turns"),
        (1.5, "`scope: turn` needs a list with a score for each turn, not 1.5"),
        ("123", "`scope: turn` needs a list with a score for each turn, not '123'"),
        (np.array([1, np.nan, 3]), "turn 2: the score should be a finite number, not 'nan'"),
        ({"score": [1, 2, float("inf")]}, "turn 3: the score should be a finite number, not 'inf'"),
        ([1, "2", 3], "turn 2: the score should be a finite number, not '2'"),
        ([1e100] * 3, "the score should be a finite number, not 3.0000000000000002e+100"),
    ],
)
def test_anything_but_a_number_or_null_for_each_turn_is_a_failure(returned, error):
    assert stored(lambda: returned) == [(None, None, f"invalid: {error}")]


def test_a_failed_turn_fails_its_rollout_with_its_own_kind():
    component = Function(type="function", function="f", scope="turn")
    [row] = rows_of(1, "n", component, Outcome([1.0, Failure("timeout", "slow")]), 2)
    assert (row["error_kind"], row["error"], row["turn_scores"]) == ("timeout", "timeout: turn 2: slow", None)


def test_each_output_has_a_list_and_one_bad_list_fails_them_all():
    outputs = {"x": 1, "y": 2}
    found = stored(lambda: {"x": (1, 1, 1), "y": np.arange(3), "why": "so"}, outputs=outputs)
    assert found == [(3, [1, 1, 1], None), (3, [0, 1, 2], None)]
    found = stored(lambda: {"x": [1, 1, 1], "y": [1]}, outputs=outputs)
    assert found == [(None, None, "invalid: got 1 scores for 3 turns")] * 2


def test_thousands_of_turns_are_kept_whole():
    values = [at / 7 for at in range(3000)]
    assert stored(lambda: values, talk(*values))[0][1] == values


def test_a_function_is_given_each_turns_text_and_what_answered_it():
    seen = []
    completion = [
        {"role": "user", "content": "before any turn"},
        *talk("hm</think>one", "<think>hm</think>two"),
        {"role": "user", "content": "an observation"},
    ]
    stored(lambda turns, results: seen.extend([turns, results]), completion, "q<think>", view="answer")
    assert seen == [["one", "two"], [[completion[2]], [completion[4]]]]
    assert stored(lambda turns: [len(each) for each in turns], "plain text") == [(10, [10], None)]
    with pytest.raises(UnusableFunction, match="nothing fills its parameter `turns`"):
        UserFunction(lambda turns: 1).as_rule("full", None)


def test_given_takes_arrays_by_turn_and_a_column_vector_otherwise():
    rubric = Rubric.model_validate(turn_rubric(step={"type": "given", "scope": "turn"}, n={"type": "given"}))

    def scores(**given):
        return check_group(earning([1], [2], scores=given), {}, {"default": rubric}).scores

    column = np.array([[1.0], [np.nan]])
    assert scores(step=column, n=column) == {"step": [[1], ["nan"]], "n": [1, "nan"]}
    with pytest.raises(InputError, match="a list is for a `given` component with `scope: turn`"):
        scores(n=[[1, 2], 3])
