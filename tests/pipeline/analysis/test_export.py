import csv
import json
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from rewardline._pipeline.analysis.export import reading
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.files.columns import ColumnMapping
from rewardline._pipeline.files.grouper import RolloutGrouper
from rewardline._pipeline.files.reader import read_group_file
from rewardline.cli._export import export
from rewardline.cli._inspect import show
from tests.support.operated_store import PLAIN, checked

FORMULAS = ["=1+1", " @SUM(A1)", "-2+3", "+x", "\t=1", "\uff1d1"]
HARMLESS = ["-5", 'é, "a"\n\u2028;=b', "a=b"]


@pytest.fixture
def exported(store, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "GROUPS_IN_A_PAGE", 2)
    store.scored(checked("a", "7", step=1))
    store.scored(*(checked(name, "1", "timeout", step=1, metadata={"topic": "é"}) for name in "abc"))
    store.submit(checked("texts", *FORMULAS, *HARMLESS, step=2, split="test"))
    store.work(lambda *_: -1.5)

    def exported(name, *arguments):
        assert store.command(export, "run", "--out", str(tmp_path / name), *arguments).exit_code == 0
        return tmp_path / name

    return exported


def test_jsonl_and_parquet_hold_the_views_rows_with_their_components(store, exported):
    rows = [json.loads(line) for line in exported("out.jsonl").read_text().splitlines()]
    shown = store.sql("SELECT group_id, completion, reward FROM rollout_rewards ORDER BY split, 1, position")
    assert [(row["group_id"], row["completion"], row["reward"]) for row in rows] == shown
    assert [(row["scores.a"], row["errors.a"], row["mask"]) for row in rows[-2:]] == [
        (1, None, 1),
        (None, "timeout: as written", 0),
    ]
    table = pq.read_table(exported("out.PARQUET")).to_pylist()
    assert [row | {"metadata": json.loads(row["metadata"])} for row in table] == rows


def test_csv_text_that_a_spreadsheet_would_run_stays_text(exported):
    with exported("out.csv", "--split", "test").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["completion"] for row in rows] == [f"'{text}" for text in FORMULAS] + HARMLESS
    assert {row["reward"] for row in rows} == {"-1.5"}


def test_scores_go_to_standard_output_and_mistakes_are_named(store, exported):
    rows = [
        json.loads(line)
        for line in store.command(export, "run", "--scores", "--step", "1").stdout.splitlines()
    ]
    assert [(row["component"], row["error_kind"]) for row in rows] == [("a", None), ("a", "timeout")] * 3
    assert rows[0]["metadata"] == {"topic": "é"}
    assert "--out should end in" in store.command(export, "run", "--out", "out.xlsx").stderr
    with pytest.raises(InputError, match="no group of that step"):
        store.command(export, "run", "--step", "5")


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_an_export_reads_back_as_what_was_submitted(store, tmp_path, name):
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2+2?"}]
    turns = [{"role": role, "content": text} for role, text in [("assistant", "add"), ("tool", "a result")]]
    fields = {"prompt": prompt, "reference": {"any": [4, "four"]}, "extras": [{"k": 1}, {"k": 2}]}
    store.submit(checked("g", turns, '["text"]', **fields))
    store.work(lambda *_: 1.0)
    store.command(export, "run", "--out", str(tmp_path / name))
    with closing(RolloutGrouper()) as grouper:
        [(_, group)] = ColumnMapping({}, {"default": PLAIN}, grouper).groups(read_group_file(tmp_path / name))
    assert (group["prompt"], group["reference"]) == (prompt, fields["reference"])
    assert group["completions"] == [turns, '["text"]']
    assert [extra["k"] for extra in group["extras"]] == [1, 2]
    assert "tool: a result" in store.command(show, "g").stdout
