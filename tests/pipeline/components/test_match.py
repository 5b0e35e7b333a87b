import pytest

from tests.support.rules import outcome, score


@pytest.mark.parametrize(
    ("reference", "completion", "expected"),
    [
        ("The Beatles", "beatles.", 1),
        (["Paris", "Lutetia"], "<answer> Lutetia </answer>", 1),
        ({"target": ["Paris"]}, "<answer>Rome</answer> No: <answer>Paris</answer>", 1),
        ("['Paris', 'Lutetia']", "Paris", 1),
        ("Paris", "<answer>Paris</answer> No: <answer>Rome</answer>", 0),
        ("Paris", "<answer>Paris", 0),
        ("Paris", "<think><answer>Paris</answer></think>Rome", 0),
        ("New York", r"So \boxed{\text{New}\ \text{York}}.", 1),
        ("Paris", "It is in France.\n**Final answer:** Paris\nI hope that helps.", 1),
        ("Paris", "The answer is Paris.", 1),
        ("The Answer Is Love", "the answer is love", 1),
        ("Paris", "Rome, Paris or Oslo", 0),
        ("1.5", "15", 0),
        ("-4", "4", 0),
        ("2-1", "21", 0),
        ("C++", "C", 0),
        ("O-", "O", 0),
        ("AB+", "AB-", 0),
        ("Hepatitis A", "Hepatitis", 0),
        ("Hepatitis A", "hepatitis a.", 1),
        ("-$5", "$5", 0),
        ("1e-5", "1e5", 0),
        ("x > 5", "x < 5", 0),
        ("x > 5", "x >5", 1),
        ("10²", "102", 0),
        ("10²", "10^2", 1),
        ("1939-1945", "1939 - 1945", 1),
        ("[1, 2]", "1", 0),
        ("[1, 2]", "[1, 2]", 1),
        ("{1, 2}", "{1, 2}", 1),
        ('[1990, "MCMXC"]', "1990", 1),
        ("['Paris' 'Lutetia']", "Paris", "invalid"),
        ("{'target': array(['Paris'], dtype=object)}", "Paris", "invalid"),
        ("[]", "[]", "invalid"),
        ("Paris", "It is in France.\n### Answer\nParis", 1),
        ("Paris", "**Final Answer**\n\nParis", 1),
        ("Paris", "Answer: Paris\n\nThis answer is from memory.", 1),
        ("1,000", "1000", 1),
        ("1914\u20131918", "1914-1918", 1),
        (1969, "1969.", 1),
        ("A", "", 0),
        ("A", "the", 0),
        ("A", "a.", 1),
        ("!!!", "?", 0),
        ("北京", "北京。", 1),
        *((bad, "x", "invalid") for bad in (None, "", [], [" "], {"answer": "x"}, [["x"]], True)),
    ],
)
def test_exact_match(reference, completion, expected):
    assert score("match", reference, completion) == expected


@pytest.mark.parametrize(
    ("reference", "completion", "expected"),
    [(["Rome", "Barack Obama"], "Obama", 2 / 3), ("北京大学", "北京", 2 / 3), ("yes", "yes no", 0)],
)
def test_f1(reference, completion, expected):
    assert score("match", reference, completion, metric="f1") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("place", "completion", "expected", "detail"),
    [
        ("tag", "<answer>Paris</answer><answer>paris.</answer>", 1, "Paris"),
        ("tag", "<answer>Rome</answer><answer>Paris</answer>", 0, "different answers: Rome, Paris"),
        ("tag", "Paris", 0, "no answer"),
        ("box", r"\boxed{\text{Paris}}", 1, "Paris"),
        ({"pattern": "City: (.*)"}, "City: Paris", 1, "Paris"),
    ],
)
def test_a_strict_place_guesses_nothing(place, completion, expected, detail):
    found = outcome("match", "Paris", completion, answer=place)
    assert (found.score, found.detail, found.fingerprint) == (expected, detail, "match@1")
