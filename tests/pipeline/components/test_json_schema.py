import json

import pytest

from tests.support.rules import outcome, score

PERSON = {"type": "object", "properties": {"age": {"type": "number"}}}


@pytest.mark.parametrize(
    ("reference", "completion", "expected"),
    [
        (PERSON, '<think>Hm.</think>\n```json\n{"age": 3}\n```<|im_end|>', 1),
        (json.dumps(PERSON), '{"other": 1}', 1),
        ({"schema_str": json.dumps(PERSON), "schema_type": "json"}, '{"age": "3"}', 0),
        (PERSON, 'Here it is: {"age": 3}', 0),
        (PERSON, '{"age": NaN}', 0),
        (PERSON, '{"age": "3", "age": 3}', 0),
        ({"type": "null"}, "1e999", 0),
        pytest.param(True, "[" * 100_000, 0, id="deep"),
        (True, "", 0),
        ("true", "1", 1),
        ({}, "1", 1),
        (False, "1", 0),
        ({"type": "string", "format": "email"}, '"nobody"', 1),
        ({"pattern": r"^\p{Letter}+$"}, '"é"', 1),
        ({"pattern": "^(a+)+$"}, f'"{"a" * 50}!"', 0),
        ({"pattern": r"^(a|aa)+(?=b)\1$"}, f'"{"a" * 60}"', "timeout"),
        *(
            (bad, "not even JSON", "invalid")
            for bad in (
                None,
                "a person",
                [],
                {"type": "dict"},
                {"pattern": "("},
                {"$ref": "#/$defs/absent"},
                {"name": "person", "schema": PERSON},
                {"schema_str": "{}", "schema_type": "yaml"},
            )
        ),
    ],
)
def test_verdicts(reference, completion, expected):
    assert score("json_schema", reference, completion) == expected


def test_the_detail_says_where():
    assert outcome("json_schema", PERSON, '{"age": "3"}').detail.startswith('at /age: "3" is not')


def test_a_ref_is_never_fetched(tmp_path):
    (path := tmp_path / "schema.json").write_text("true")
    assert score("json_schema", {"$ref": path.as_uri()}, "1") == "invalid"
