import pytest

from tests.support.rules import outcome, score

PROMPT = "Which?\nA. red\nB. green apple\nC. 12\nD. Both A and B"


@pytest.mark.parametrize(
    ("reference", "completion", "expected"),
    [
        ("B", "The answer is (B).", 1),
        ("b", "**Answer:** B. green apple", 1),
        ("(B)", r"\boxed{\text{The answer is (B)}}", 1),
        ("C", "The answer is 12. So the answer is (C).", 1),
        ("B", "Answer: Green Apple", 1),
        ("green apple", "B", 1),
        ("D", "Answer: D. Both A and B", 1),
        ("B", "The answer is B. Options A and C are wrong.", 1),
        ("I", "I cannot answer", 0),
        ("A", "The answer is a tricky one.", 0),
        ("B", "Answer: Both", 0),
        ("B", "Answer: A or B", 0),
        ("B", "Answer: B. red", 0),
        ("B", "The answer is not B.", 0),
        ("B", "<think>Answer: B", 0),
        ("A", "Answer: A. red, C. 12", 0),
        ("A", r"\boxed{A}\boxed{C}", 0),
        ("A", r"\boxed{A. red B. green apple C. 12}", 0),
        ("A", "Answer: A. red C. 12", 0),
        ("A", "Answer: A red, B green apple", 0),
        ("B", r"\boxed{B. maybe C}", 0),
        ("B", "Answer: B red", 0),
        ("B", "Answer: B - green apple", 1),
        ("B", "The answer is (B), not (A).", 1),
        ("AB", "The answer is (B), not (A).", 0),
        ("AC", "Answer: C and A", 1),
        (["A", "C"], "Answer: (A) red and (C) 12", 1),
        ("A, C", "Answer: A", 0),
        ("A, C", "Answer: A or C", 0),
        ("A, C", "Answer: A, B, C", 0),
        *((bad, "B", "invalid") for bad in (None, "", [], 1, "12", "K", "A or B", "purple", {"a": 1})),
    ],
)
def test_it_reads_the_letters_that_a_reply_commits_to(reference, completion, expected):
    assert score("choice", reference, completion, PROMPT) == expected


@pytest.mark.parametrize(
    "metadata",
    [
        {"options": ["red", "blue"]},
        {"choices": ["A. red", "B. blue"]},
        {"options": [{"A": "red", "B": None}, {"A": None, "B": "blue"}]},
        {"options": {"A": "red", "B": "blue"}},
        {"choices": {"text": ["red", "blue"], "label": ["A", "B"]}},
    ],
)
def test_options_come_from_the_metadata(metadata):
    assert outcome("choice", "B", r"\boxed{\text{blue}}", metadata=metadata).detail == "B"
    assert score("choice", "C", "C", metadata=metadata) == "invalid"


@pytest.mark.parametrize(
    ("completion", "expected"),
    [(r"\boxed{B} Answer: C", 1), (r"\boxed{(B)} \boxed{B}", 1), (r"\boxed{A} no, \boxed{B}", 0), ("B", 0)],
)
def test_a_strict_place_guesses_nothing(completion, expected):
    assert score("choice", "B", completion, PROMPT, answer="box") == expected


@pytest.mark.parametrize("completion", ["Vitamin C", "The answer is vitamin C.", "Answer: B. Vitamin C"])
def test_a_letter_in_an_options_text_is_not_a_choice(completion):
    metadata = {"options": ["Vitamin D", "Vitamin C", "Vitamin A"]}
    assert outcome("choice", "B", completion, metadata=metadata).detail == "B"
