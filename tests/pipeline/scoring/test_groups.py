import gzip
import json
from datetime import date
from uuid import UUID

import numpy as np
import pytest

from rewardline import InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.files import reader
from rewardline._pipeline.files.reader import read_group_file
from rewardline._pipeline.scoring.groups import check_groups

RUBRICS = {
    "default": Rubric(components={"a": {"type": "math"}}),
    "tokens": Rubric(components={"a": {"type": "length", "limit": 5}}),
    "verl": Rubric(components={"a": {"type": "math"}}, advantage={"estimator": "gdpo", "convention": "verl"}),
}
LINE = '{"id": "1", "prompt": "p", "completions": ["c\u2028"], "reference": "4"}'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "g.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        return check_groups(read_group_file((tmp_path / "g.jsonl").relative_to(tmp_path)), {}, RUBRICS)

    return read


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff{LINE}\r\n",
        f"\n  \n{LINE}\n\n",
        f"\ufeff\r\n{LINE}",
        gzip.compress(LINE[:9].encode(), mtime=0) + gzip.compress(LINE[9:].encode(), mtime=0),
        LINE.replace('"1"', "1").replace('"4"', "4"),
        LINE.replace('"4"', '4.0, "step": null, "metadata": null'),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, saved):
    assert read(saved) == read(LINE)


def test_numbers_saved_as_text_are_numbers(read):
    [group] = read(LINE.replace("}", ', "step": "3", "lengths": ["2"], "scores": {"a": ["0.5"]}}'))
    assert (group.step, group.lengths, group.scores) == (3, [2], {"a": [0.5]})


def test_roles_are_read_in_any_case_and_custom_ones_are_kept(read):
    turns = [{"role": role, "content": "c"} for role in ("assistant", "Observation", " ASSISTANT ")]
    [group] = read(json.dumps({"prompt": [{"role": "User", "content": "p"}], "completions": [turns]}))
    roles = [turn["role"] for turn in group.prompt + group.completions[0]]
    assert roles == ["user", "assistant", "Observation", "assistant"]


def test_other_keys_join_metadata(read):
    [group] = read(
        '{"prompt": "p", "completions": ["c"], "reference": 2e-7, "level": 3, "metadata": {"a": 1}}'
    )
    assert (group.metadata, group.reference) == ({"level": 3, "a": 1}, "0.0000002")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "p", "completions": ["c"', "not valid JSON: Expecting ',' delimiter at column 36"),
        ("# step 1", "not valid JSON: .*; JSON has no comments"),
        ("```json", "not valid JSON: Expecting value at column 1, found '```json'"),
        ('{"prompt": "p", }', "not valid JSON: .*; remove the trailing comma"),
        ("{},", "not valid JSON: .*; remove the trailing comma"),
        ("[", "it is indented JSON"),
        (
            '{"prompt": "p", "completions": [[{"role": "model", "content": "c"}]]}',
            ".* whose `role` is assistant",
        ),
        ('{"prompt": "p", "completions": [[{"role": "assistant", "text": "c"}]]}', ".* has no `content`"),
        ("[1]", "a group should be an object"),
        ("[" * 5000, "is nested more than 100 deep"),
        ('{"metadata": ' + '{"a": ' * 101 + "1" + "}" * 102, "metadata: is nested more than 100 deep"),
        ('{"id": ' + "1" * 5000 + "}", "holds a number too long"),
        ('{"prompt": "p", "completions": [' + '"c", ' * 10_000 + '"c"]}', "completions: has 10001 entries"),
        ('{"prompt": "p"}', "completions: is required"),
        ('{"prompt": "p", "completions": []}', "completions: should not be empty"),
        ('{"prompt": "p", "completions": "c"}', "completions: should be a valid list"),
        ('{"prompt": "p", "completions": ["c", null]}', r"completions\[1\]: should be text or a list"),
        (
            '{"prompt": [{"content": "p"}], "completions": ["c"]}',
            "prompt: message 1 should be an object with",
        ),
        ('{"prompt": "p", "completions": ["c"], "step": -1}', "step: should be greater than or equal to 0"),
        ('{"prompt": "p", "completions": ["c"], "scores": {"a": [1, 2]}}', "scores.a: has 2 entries for 1"),
        (
            '{"prompt": "p", "completions": ["c"], "scores": {"a": ["x"]}}',
            r"scores.a\[0\]: should be a number",
        ),
        (
            '{"prompt": "p", "completions": ["c"], "options": {"x": 1}}',
            "options: this version has no option 'x'",
        ),
        ('{"prompt": "p", "completions": ["c"], "a": 1, "metadata": {"a": 2}}', "a: differs from metadata.a"),
        ('{"prompt": "p", "completions": ["c"], "rubric": "x"}', "rubric: the config has no 'x'"),
        ('{"prompt": "p", "completions": ["c"], "rubric": "tokens"}', "lengths: are required by `a`"),
        ('{"prompt": "p", "completions": ["c"], "rubric": "verl"}', "lengths: are required, since verl"),
        (LINE, "id: '1' is already used in this step and split, at g.jsonl:1"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_broken_line_is_named_with_its_cause(read, line, message):
    with pytest.raises(InputError, match=f"^g.jsonl:2: {message}"):
        read(f"{LINE}\n{line}\n")


def test_another_encoding_is_named(read):
    with pytest.raises(InputError, match=r"g\.jsonl:1: not UTF-8"):
        read(LINE.encode("utf-16"))


PACKED = gzip.compress(f"{LINE}\n".encode(), mtime=0)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (PACKED[:-20], "the gzip data ends early"),
        (PACKED[:10] + b"\xff" * 20, "the gzip data is corrupt: .* invalid block type"),
        (gzip.compress(b" ", mtime=0)[:-8] + b"\x01" * 8, "the gzip data is corrupt: CRC check failed"),
    ],
    ids=["cut", "block", "checksum"],
)
def test_damaged_gzip_is_named(read, second, message):
    with pytest.raises(InputError, match=f"^g.jsonl:2: {message}"):
        read(PACKED + second)


@pytest.mark.parametrize(
    ("filler", "message"),
    [
        (b"x", "2: the line is longer than 1 MiB"),
        (b" " * 1023 + b"\n", "1026: the line is longer than 1 MiB"),
        (b"\n", "100002: more than 100000 blank lines"),
    ],
    ids=["line", "spaces", "blank"],
)
def test_a_gzip_bomb_is_refused_before_its_end_is_reached(read, monkeypatch, filler, message):
    monkeypatch.setattr(reader, "LONGEST_LINE", 2**20)
    bomb = gzip.compress(filler * (2**20 // len(filler))) * 100
    with pytest.raises(InputError, match=f"^g.jsonl:{message}"):
        read(PACKED + bomb[:-20])


def test_values_from_datasets_are_taken_as_they_print():
    given = {
        "prompt": "p",
        "completions": ["c"],
        "id": UUID(int=1),
        "reference": np.float32(0.1),
        "day": date(2026, 1, 2),
    }
    [group] = check_groups([("here", given)], {}, RUBRICS)
    assert (group.id, group.reference, group.metadata) == (str(UUID(int=1)), "0.1", {"day": "2026-01-02"})


@pytest.mark.parametrize("key", ["step", "split", "rubric"])
def test_nan_does_not_become_a_default(key):
    with pytest.raises(InputError, match=f"{key}: is nan"):
        check_groups([("g", {"prompt": "p", "completions": ["c"], key: np.float32("nan")})], {}, RUBRICS)


def test_a_line_of_countless_values_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr("rewardline._pipeline.files.reader.MOST_VALUES", 100)
    path = tmp_path / "groups.jsonl"
    path.write_text(json.dumps({"prompt": '", ' * 200}) + "\n" + json.dumps({"completions": [""] * 200}))
    rows = read_group_file(path)
    assert next(rows)[1] == {"prompt": '", ' * 200}
    with pytest.raises(InputError, match=":2: has over 100 values"):
        next(rows)
