import gzip
import json
from contextlib import closing

import pytest

from rewardline import InputError
from rewardline._pipeline.config.routes import Routes
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.files.columns import ColumnMapping
from rewardline._pipeline.files.grouper import RolloutGrouper
from rewardline._pipeline.files.reader import read_group_file
from rewardline._pipeline.scoring.groups import check_groups

RUBRICS = {
    "default": Rubric(components={"a": {"type": "math"}}),
    "env": Rubric(components={"won": {"type": "given"}}),
}


@pytest.fixture
def read(tmp_path):
    def groups(content, name="in.csv", routes=None, **columns):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with closing(RolloutGrouper()) as grouper:
            rows = ColumnMapping(columns, RUBRICS, grouper, routes).groups(read_group_file(path, columns))
            return check_groups(rows, {}, RUBRICS, routes)

    return groups


CLEAN = "prompt,completion,reference,step,level,hard,code\n"
CLEAN += '2+2?,4,4.50,3,2,False,007\n2+2?,"a\n\n""b""",4.50,3,2,False,007\n'


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN, "in.csv"),
        (CLEAN, "no_suffix"),
        (CLEAN.replace(",", ", "), "in.csv"),
        (CLEAN.replace(",", "\t"), "in.tsv"),
        ("\ufeff\n" + CLEAN.replace(",", ";").replace("prompt", " Prompt") + ";;;;;;\n", "IN.CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0), "in.csv.gz"),
    ],
)
def test_texts_stay_text_and_other_cells_get_their_types(read, content, name):
    [group] = read(content, name)
    assert (group.completions, group.reference, group.step) == (["4", 'a\n\n"b"'], "4.50", 3)
    assert group.metadata == {"level": 2, "hard": False, "code": "007"}


@pytest.mark.parametrize(
    ("cell", "reference"),
    [
        ('"[1, 2]"', "[1, 2]"),
        ('"{1, 2}"', "{1, 2}"),
        ('"[""a"", ""b""]"', ["a", "b"]),
        ("\"['a', 'b']\"", ["a", "b"]),
        ('"{""type"": ""object""}"', {"type": "object"}),
        ("true", "true"),
        ("", None),
    ],
)
def test_a_reference(read, cell, reference):
    [group] = read(f"q,a,gold\np,12,{cell}\np,,{cell}\n", prompt="q", completion="a", reference="gold")
    assert (group.reference, group.completions) == (reference, ["12", ""])


def test_a_row_may_be_a_group_with_options(read):
    [group] = read("prompt,completions,options\np,\"['A', 'B']\",\"['red', 'blue']\"\n")
    assert (group.completions, group.metadata) == (["A", "B"], {"options": ["red", "blue"]})


def test_rollouts_are_routed_before_their_given_scores_are_read(read):
    routes = Routes(field="source", rubrics={"game*": "env"})
    [group] = read("prompt,completion,source,won\np,a,game/1,1\np,b,game/1,0.50\n", routes=routes)
    assert (group.rubric, group.scores) == ("env", {"won": [1, 0.5]})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('prompt,completion\np,"a\nb"\np,a,b\n', "in.csv:4: has 3 cells for 2 columns"),
        ('prompt,completion\np,"a\n', "in.csv:2: not valid CSV"),
        ("prompt,completion\rp,c\r", "bare CR"),
        ("prompt,completion,prompt\n", "the column `prompt` twice"),
        ("My rollouts\nprompt,completion\n", "in.csv:1: the first line should name the columns"),
        ("prompt,completion,reference\np,c,['a' 'b']\n", "reference: is an array as NumPy prints it"),
        ("prompt,completions\np,a\n", "completions: should be a list"),
        ("prompt,completion\np,é\n".encode("cp1252"), "in.csv:2: not UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def turns(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


def test_sharegpt_conversations_are_rollouts(read):
    asked = [("human", "hi"), ("gpt", "hello"), ("Human", "2+2?")]
    call = [("function_call", '{"name": "add", "arguments": {"a": 2}}'), ("observation", "4")]
    rows = [{"conversations": turns(*asked, *reply)} for reply in ([("gpt", "5")], [*call, ("gpt", "4")])]
    [group] = read("\n".join(map(json.dumps, rows)), "in.jsonl")
    assert [turn["role"] for turn in group.prompt] == ["user", "assistant", "user"]
    assert group.completions[0] == [{"role": "assistant", "content": "5"}]
    calling, result, answer = group.completions[1]
    assert calling["tool_calls"][0]["function"] == {"name": "add", "arguments": {"a": 2}}
    assert (result["role"], answer["content"]) == ("tool", "4")


@pytest.mark.parametrize(
    ("conversation", "cause"),
    [
        (turns(("human", "a")), "end with the reply"),
        (turns(("human", "a"), ("narrator", "b")), "a turn is from 'narrator'"),
    ],
)
def test_a_conversation_with_no_reply_is_refused(read, conversation, cause):
    with pytest.raises(InputError, match=cause):
        read(json.dumps({"conversations": conversation}), "in.jsonl")
