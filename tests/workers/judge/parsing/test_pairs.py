import pytest

from rewardline._pipeline.components.judge import Judge
from rewardline._workers.endpoints.errors import Unreadable
from rewardline._workers.judge.parsing.reader import VerdictReader


def read(reply, **keys):
    judge = Judge(type="judge", endpoints="main", scope="pair", prompt="{{ first }} {{ second }}", **keys)
    return [each["score"] for each in VerdictReader(judge).read(reply, 2)]


@pytest.mark.parametrize(
    ("reply", "keys", "shares"),
    [
        ("A", {}, [1, 0]),
        ("A is wrong.\n**Verdict: B**", {}, [0, 1]),
        ("[[Tie]]", {}, [0.5, 0.5]),
        ("Verdict: A, B is wrong", {}, [1, 0]),
        ("Winner: B", {"verdict": {"pattern": r"Winner: (\w+)"}}, [0, 1]),
        (
            "Verdict: better",
            {"verdict": {"choices": {"better": 3, "worse": 1}}, "scale": [0, 4]},
            [0.75, 0.25],
        ),
    ],
)
def test_a_verdict_is_shared_between_the_two(reply, keys, shares):
    assert read(reply, **keys) == shares


@pytest.mark.parametrize("verdict", ["A < B", "A = B", "A, B", "A & B", "A or B", "A tie", "7"])
def test_a_verdict_that_chooses_neither_is_not_a_win_for_the_first(verdict):
    with pytest.raises(Unreadable):
        read(f"Verdict: {verdict}")


def test_a_criterion_is_never_judged_only_one_way_round():
    with pytest.raises(Unreadable, match="none for clear"):
        read('{"right": "A", "clear": null}', outputs={"right": 1, "clear": 1})
