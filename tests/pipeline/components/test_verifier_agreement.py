"""Agreement with public labels. Each disagreement is listed, with who is right."""

import pytest

from ops.harness.deployment import group, rubric
from tests.support.rules import outcome
from tests.support.shared import shared_lines


def scored(file, kind, **keys):
    return [
        (row, at, outcome(kind, row["reference"], completion, row["prompt"], row, **keys))
        for row in shared_lines(f"data/verifiers/{file}.jsonl")
        for at, completion in enumerate(row["completions"])
    ]


def disagreements(results):
    return {row["id"] for row, at, found in results if found.score != row["labels"][at]}


def test_short_answers():
    assert disagreements(scored("qa", "match")) == set()
    for row, at, found in scored("qa", "match", metric="f1"):
        assert found.score == pytest.approx(row["f1"][at], abs=1e-5)


def test_stated_choices():
    assert disagreements(each for each in scored("choice", "choice") if each[0]["stated"][each[1]]) == set()


@pytest.mark.parametrize(("loose", "column"), [(False, "followed"), (True, "followed_loose")])
def test_instructions_check_by_check(loose, column):
    differing = [
        row["completions"][at]
        for row, at, found in scored("ifeval", "instructions", loose=loose)
        if [each.endswith("passed") for each in found.detail.split(", ")] != row[column][at]
    ]
    # It is English in capitals. The official detector reads only its two initials.
    assert differing == ["TRANSPARENCY TRAX"]


def test_tool_calls():
    # These calls are right. BFCL refuses 3 for 3.0 inside a list, though not outside one.
    expected = {"simple_python_82", "simple_python_87", "simple_python_103", "parallel_multiple_67"}
    assert disagreements(scored("tool_calls", "tool_calls")) == {f"bfcl-{each}" for each in expected}


def test_json_schemas():
    assert disagreements(scored("json_schema", "json_schema")) == set()


def test_each_type_scores_in_a_worker(deploy):
    call = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
    cases = {
        "match": ({"target": ["Oslo"]}, "<answer>Oslo</answer>", "Rome"),
        "choice": ("B", "Answer: B", "Answer: C"),
        "instructions": ({"instruction_id_list": ["punctuation:no_comma"], "kwargs": [None]}, "a", "a,"),
        "tool_calls": ([], "Hello.", call),
        "json_schema": (False, "1", "2"),
        "repetition": (None, "a b c", "a a a a"),
    }
    groups = [
        group(*completions) | {"reference": reference, "rubric": kind}
        for kind, (reference, *completions) in cases.items()
    ]
    with deploy("embedded", {"rubrics": {kind: rubric(a={"type": kind}) for kind in cases}}) as deployment:
        rewards = [result["rewards"] for result in deployment.score(groups).results]
    assert rewards == [[1, 0]] * 4 + [[0, 0], [0, -0.5]]
