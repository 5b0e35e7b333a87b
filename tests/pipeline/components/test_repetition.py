import pytest

from tests.support.rules import score


@pytest.mark.parametrize(
    ("completion", "n", "expected"),
    [
        ("one two three four", 3, 0),
        ("go go", 3, 0),
        ("", 1, 0),
        ("go Go GO go go go", 3, -0.75),
        ("a b a b", 2, -1 / 3),
        ("好好好好好好", 3, -0.75),
        ("<think> go go go go", 1, -0.6),
        ("done <pad> <pad> <pad>", 1, 0),
    ],
)
def test_the_share_of_repeated_n_grams(completion, n, expected):
    assert score("repetition", None, completion, n=n) == pytest.approx(expected)
