import pytest

from rewardline import InputError
from rewardline._pipeline.analysis.calibration.labels import label_of, take_labels
from rewardline._pipeline.scoring.groups import CheckedGroup


def taken(name="label", **fields):
    group = CheckedGroup(prompt="p", completions=["a", "b", "c"], **fields)
    return take_labels(group, name, ["f:1"] * 3), group


@pytest.mark.parametrize(
    ("label", "typed"),
    [
        (True, [True, 1, 1.0, "1", "1.00", "TRUE", " Yes ", "y", "yes.", "Correct", "\xa0pass"]),
        (False, [False, 0, 0.0, "0", "0.0", "False", "NO", "n", "wrong", "incorrect"]),
        (None, [None, "", "  ", "N/A", "NaN", "null", "-", "?"]),
    ],
)
def test_labels_as_people_type_them(label, typed):
    assert [label_of(each) for each in typed] == [label] * len(typed)


@pytest.mark.parametrize("typed", [0.5, 2, -1, "maybe", "not correct", "yes?", "inf", {}, [1, 0], "1/2"])
def test_nothing_else_is_guessed(typed):
    with pytest.raises(ValueError, match="cannot read"):
        label_of(typed)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("label", {"metadata": {"label": ["yes", None, 0]}}),
        ("label", {"metadata": {"label": "yes, , no"}}),
        ("label", {"metadata": {"label": "[True;?;False]"}}),
        ("label", {"metadata": {"label": "1 - 0"}}),
        ("metadata.label", {"metadata": {"label": [1, "", 0]}}),
        ("review.label", {"metadata": {"review": {"label": [1, "", 0]}}}),
        ("label", {"extras": [{"label": 1}, None, {"label": ["no"]}]}),
        ("extra.label", {"extras": [{"label": 1}, {}, {"label": 0}]}),
    ],
)
def test_labels_are_found_and_hidden_from_scorers(name, fields):
    labels, group = taken(name, **fields)
    assert labels == [True, None, False]
    assert "label" not in str([group.metadata, group.extras])


def test_a_given_score_can_be_the_label():
    assert taken("scores.passed", scores={"passed": [1, None, 0]})[0] == [True, None, False]


def test_a_blank_group_differs_from_one_without_the_column():
    assert [taken(metadata={"label": each})[0] for each in (None, "", [])] == [[None] * 3] * 3
    assert taken()[0] is None


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (True, "f:1: label: has 1 for 3 completions"),
        ([1, 0], "f:1: label: has 2 for 3 completions"),
        ([1, "ys", 0], r"f:1: label\[1\]: cannot read 'ys' as a label"),
    ],
)
def test_an_error_names_the_line_and_the_entry(value, error):
    with pytest.raises(InputError, match=error):
        taken(metadata={"label": value})
