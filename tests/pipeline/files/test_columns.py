import json
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rewardline._pipeline.analysis.export.formats import write_csv
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.logs import warn_once
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.files.columns import ColumnMapping
from rewardline._pipeline.files.grouper import RolloutGrouper
from rewardline._pipeline.files.reader import read_group_file
from rewardline._pipeline.scoring.groups import check_groups
from tests.support.shared import shared_file, shared_lines

RUBRICS = {"default": Rubric(components={"correct": {"type": "math"}, "acc": {"type": "given"}})}


@pytest.fixture
def read(tmp_path):
    def read(source, **columns):
        path = source
        if isinstance(source, list):
            path = tmp_path / "f"
            path.write_text("".join(json.dumps(row) + "\n" for row in source))
        with closing(RolloutGrouper()) as grouper:
            groups = check_groups(
                ColumnMapping(columns, RUBRICS, grouper).groups(read_group_file(path)), {}, RUBRICS
            )
            read.lines = list(grouper.lines())
        return groups

    return read


def test_a_verl_dump_gives_the_groups_that_it_was_made_from(read):
    groups = read(shared_file("data/dumps/verl_rebuilt.jsonl"))
    rows, originals = (
        shared_lines("data/dumps/verl_rebuilt.jsonl"),
        shared_lines("data/groups/gsm8k.jsonl")[:8],
    )
    assert {(group.reference, *sorted(group.completions)) for group in groups} == {
        (group["reference"], *sorted(group["completions"])) for group in originals
    }
    for group, lines in zip(groups, read.lines, strict=True):
        assert group.completions == [rows[line - 1]["output"] for line in lines]
        assert group.scores == {"acc": [rows[line - 1]["acc"] for line in lines]}
        assert (group.step, group.metadata) == (1, {})


@pytest.mark.parametrize(
    "name", ["example_tool_call_multireward", "instruction_following", "math_with_judge"]
)
def test_nemo_gym_dumps_are_read_as_they_are(read, name):
    rows = shared_lines(f"data/dumps/nemo_gym_{name}.jsonl")
    groups = read(shared_file(f"data/dumps/nemo_gym_{name}.jsonl"))
    for row, group in zip(rows, groups, strict=True):
        assert group.prompt[-1]["content"] == row["responses_create_params"]["input"][-1]["content"]
        assert group.completions[0][-1]["role"] == "assistant"
        assert group.reference == row.get("expected_answer")
        assert group.extras[0]["reward"] == row["reward"]
        assert group.metadata.get("tools", []) == (row["responses_create_params"].get("tools") or [])


def test_named_columns_may_be_nested_and_what_never_varies_is_metadata(read):
    rows = [
        {"q": "p", "uid": uid, "n": n, "out": {"text": f"{uid}{n}", "ok": n}, "source": uid, "turns": n}
        for uid, n in [("a", 1), ("b", 0), ("a", 0)]
    ]
    a, b = read(rows, prompt="q", completion="out.text", id="uid", position="n", **{"scores.acc": "out.ok"})
    assert (a.id, a.completions, a.scores, read.lines) == ("a", ["a0", "a1"], {"acc": [0, 1]}, [[3, 1], [2]])
    assert (a.metadata, b.metadata, a.extras[1]["turns"]) == ({"source": "a"}, {"source": "b"}, 1)


ONE = {"prompt": "p", "completion": "c"}


def test_an_exports_rollout_that_never_arrived_is_passed_over(read):
    [group] = read([ONE | {"completion": None, "batch_id": "b"}, ONE | {"batch_id": "b"}])
    assert (group.completions, read.lines) == (["c"], [[2]])


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([ONE | {"completion": None}], {}, "f:1: `completion` is null"),
        ([ONE, {"prompt": "p"}], {}, "f:2: there is no `completion`, only prompt; name its column"),
        ([ONE, [ONE]], {}, "f:2: should be an object"),
        ([ONE, ONE | {"step": -1}], {}, "f:2: step: "),
        (
            [ONE | {"group_id": 1}, ONE | {"group_id": 1, "prompt": "q"}],
            {},
            "f:2: prompt: differs from .*f:1",
        ),
        ([ONE], {"reference": "gold"}, "f:1: --column: there is no `gold`, only prompt, completion"),
        ([ONE], {"answer": "prompt"}, "--column: 'answer' is not one of prompt"),
        ([ONE | {"position": "first"}], {}, "f:1: position: should be a number"),
    ],
)
def test_a_fault_is_named_with_its_line(read, rows, columns, message):
    with pytest.raises(InputError, match=message):
        read(rows, **columns)


def test_parquet_gives_what_json_lines_give(read, tmp_path, caplog):
    warn_once.cache_clear()
    rows = [
        {
            "prompt": [{"role": "user", "content": "p"}],
            "responses": ["a", "b"],
            "rm": {"gt": 4},
            "scores": scores,
        }
        for scores in ({"acc": [1.0, None]}, {"other": [0.0, 0.0]})
    ]
    path, columns = tmp_path / "f.parquet", {"completions": "responses", "reference": "rm.gt"}
    pq.write_table(pa.Table.from_pylist([row | {"images": [{"bytes": b"\x89"}]} for row in rows]), path)
    assert read(path, **columns) == read(rows, **columns)
    assert read(path, **columns)[0].reference == "4" and "bytes and not text: images" in caplog.text
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole Parquet file"):
        read(path)


def test_an_export_comes_back_as_it_was_submitted(read):
    results = {"run": "r", "batch_id": "b", "reward": 1.0, "advantage": 0.0, "mask": 1, "advantages.acc": 0.0}
    inputs = {"completion_messages": None, "length": None, "metadata": {"a": 1}, "extra": {"turns": 2}}
    scores = [(0.5, None), (None, None), (None, "the score is nan")]
    rows = [ONE | results | inputs | {"scores.acc": score, "errors.acc": error} for score, error in scores]
    [group] = read([row | {"reference": "4"} for row in rows])
    assert (group.metadata, group.extras) == ({"a": 1}, [{"turns": 2}] * 3)
    assert group.scores == {"acc": [0.5, None, "nan"]}
    [group] = read([row | {"reference": "4", "added": "x"} for row in rows])
    assert group.metadata == {"a": 1, "added": "x"}


@pytest.mark.parametrize("written", [dict, json.dumps], ids=["jsonl", "parquet"])
def test_an_export_keeps_the_states_that_its_rubric_requires(read, monkeypatch, written):
    by_state = Rubric(components={"acc": {"type": "given"}}, advantage={"turns": {"compare": "state"}})
    monkeypatch.setitem(RUBRICS, "default", by_state)
    row = ONE | {"batch_id": "b", "completion_messages": None, "scores.acc": 1}
    [group] = read([row | {"extra": written({"states": ["hall"]})}] * 2)
    assert (group.metadata, group.extras) == ({}, [{"states": ["hall"]}] * 2)


def test_an_exports_mark_reaches_no_scorer_and_an_added_column_beats_the_stored_one(read):
    row = {"batch_id": "b", "completion_messages": None, "prompt": "p", "completion": "c", "acc": 1}
    [group] = read([row | {"mark": 1, "label": "no", "extra": {"label": "yes", "k": 2}}] * 2)
    assert group.extras == [{"acc": 1, "label": "no", "k": 2}] * 2 and "mark" not in group.metadata


@pytest.mark.parametrize(
    "text", ["-\\frac{1}{2}", "\n4", "'-'", "'a'", "-4", '["a"]', '[{"role": "assistant", "content": "x"}]']
)
def test_an_export_in_csv_reads_back_as_it_was_written(read, tmp_path, text):
    texts = dict.fromkeys(["prompt", "completion", "reference"], text)
    row = {"batch_id": "b", "group_id": "-a", "completion_messages": None, "scores.acc": -1.5, **texts}
    with (tmp_path / "e.csv").open("wb") as file:
        write_csv(dict.fromkeys(row, str), [[row]], file)
    [group] = read(tmp_path / "e.csv")
    assert (group.id, group.prompt, group.completions, group.reference) == ("-a", text, [text], text)
