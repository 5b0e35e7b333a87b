"""Which part of a completion counts as its answer. The cases are model-labelled."""

import pytest

from workers.rules.math import Grade, grade


@pytest.mark.parametrize(
    "completion",
    [
        "42",
        "**42**",
        "$42$",
        "It is 42.",
        "42 apples",
        "6 * 7 = 42",
        "x + 1 = 43\nx = 42",
        "We add 40 and 2.\nSo she has 42 apples. Hope this helps!",
        "She earns **$42** in 3 days.",
        "It is 42 because 6 rows hold 7 each.",
        "<answer>42</answer>",
        "<answer>\n42\n</answer> That took 3 steps.",
        r"<answer>The total is $\boxed{42}$.</answer>",
        "<answer>She has 42 apples.</answer>",
        "<answer>6 * 7 = 42</answer>",
        "I will use <answer> tags. <answer>42</answer>",
        r"\boxed{42}<|im_end|>",
        r"\boxed 42",
        r"\fbox{42}",
        r"\boxed{\boxed{42}}",
        r"\boxed{\mathbf{42}}",
        r"\boxed{42} and I put it in \boxed{} as asked.",
        r"\boxed{42}, that is, \boxed{42}",
        r"\boxed{42} or \boxed{\frac{84}{2}}",
        r"\boxed{42}. The answer is correct, as 2 checks show.",
        r"\boxed{42}. The answer is reasonable.",
        r"\boxed{42}. If we forgot the 2, the answer would be 40.",
        r"There are \boxed{6} rows, so the total is \boxed{42}.",
        r"That is 0.7 hours, or \boxed{42} minutes.",
        r"\boxed{42} minutes, or 0.7 hours.",
        r"\boxed{41}. No, that is wrong; the result is 42.",
        "\\boxed{41}\nI dropped a term. The answer is 42.",
        "#### Step 1\nTake 6.\n#### 2. Multiply\nThis gives 42.",
        "\\boxed{42}\n\n#### 3. Check\nAll 7 rows fit.",
        "#### 42.\nDone in 2 steps.",
        "6*7=<<6*7=42>>42\nA: 42",
        "A: Let's think. 6 rows of 7.\nThat makes 42.",
        "**Final Answer:** 42",
        "**Final Answer**: 42",
        "### Final Answer\n\n42\n\nI checked it 2 times.",
        "**Answer:**\n\\[\n42\n\\]",
        "Final Answer: The final answer is $42$. I hope it is correct.",
        "Final answer: She has 42 apples left after 3 days.",
        "Final answer: After 3 days she has 42 apples.",
        "Final answer: 40 apples + 2 apples = 42 apples",
        "The answer is 42, not 41.",
        "The answer is 42 (6 rows of 7).",
        "The answer is 42 since 40 + 2 = 42.",
        "The answer is: 42\nCheck: 42 - 2 = 40",
        "ANSWER: 42",
        "✅ **Final Answer: 42** ✅",
        "Final answer - 42",
        r"\text{Answer: } 42",
        r"\boxed{\text{Answer: } 42}",
        "\\boxed{42}\nTo verify the answer: 42 - 2 = 40, as given.",
        "Answer: First we count 6 rows. Each holds 7. So there are 42 seats.",
        "#### 42\n1 + 1 = 2",
        "The number who do not play is 42.",
        "The answer is forty-two.",
        "所以答案是42。",
    ],
)
def test_finds_the_final_answer(completion):
    assert grade("42", completion).correct
    for other in ("2", "3", "6", "7", "40", "41"):
        assert not grade(other, completion).correct


@pytest.mark.parametrize(
    "completion",
    [
        r"\boxed{3, 5}",
        r"\boxed{3 5}",
        r"\boxed{3 \text{ or } 5}",
        r"\boxed{3 \text{ or five}}",
        r"\boxed{3 \text{ (maybe 5)}}",
        r"\boxed{x = 3 \quad x = 5}",
        r"\boxed{3 = 5}",
        r"\boxed{x = 3 = 5}",
        r"\boxed{4 \pm 1}",
        r"\boxed{\{3, 5\}}",
        r"\boxed{3}\boxed{5}",
        "\\boxed{3}\n\n\\boxed{5}",
        r"$\boxed{3}$ or $\boxed{5}$",
        r"It is \boxed{3}, or maybe it is \boxed{5}.",
        r"It is \boxed{3}. Alternatively, \boxed{5}.",
        r"\boxed{3} or 5",
        r"3 or \boxed{5}",
        r"\boxed{\boxed{3} \boxed{5}}",
        r"\boxed{\boxed{3}\boxed{5}}",
        "<answer>3</answer><answer>5</answer>",
        "<answer>3 or 5</answer>",
        "<answer>3\n5</answer>",
        "Answer: 3\nAnswer: 5",
        "#### 3\n#### 5",
        "#### 3 5",
        "The answer is 3 or 5.",
        "The answer is either 3 or 5.",
        "The answer is 3. Or maybe 5.",
        "The answer is 3, but it could be 5.",
        "The answer is 3 apples or 5 apples.",
        "The answer is 3 and 5.",
        "The answer is between 3 and 5.",
        "The answer is 3. The answer is 5.",
        "Final answer:\n- 3\n- 5",
        "It might be 3. It might be 5.",
        "It is 3, 4, 5",
        "3\n4\n5",
        "3 4 5",
        r"\boxed{3} apples, \boxed{5} apples",
    ],
)
def test_hedging_never_scores(completion):
    for reference in ("3", "5", "8", "15", "35"):
        assert not grade(reference, completion).correct


@pytest.mark.parametrize(
    "completion",
    [
        "",
        "I cannot solve problem 5.",
        "Is it 5?",
        "The answer is not 5.",
        r"The answer is not \boxed{5}.",
        r"\boxed{5}. Wait, that's wrong.",
        "It is 5. No, that is wrong.",
        "There are 5 rows. We need a picture. Please send one.",
        "Final answer:",
        r"\boxed{5",
    ],
)
def test_no_answer(completion):
    assert grade("5", completion) == Grade(False, None)


@pytest.mark.parametrize(
    "completion",
    [
        r"$\boxed{2}$ and $\boxed{5}$",
        r"x = \boxed{5} or x = \boxed{2}",
        r"The least is \boxed{2}, while the greatest is \boxed{5}.",
        "The roots are 2 and 5.",
        "Final answer: $x = 2$ or $x = 5$",
    ],
)
def test_several_values_answer_a_list(completion):
    assert grade("2, 5", completion).correct
    assert not grade("2, 5, 7", completion).correct


@pytest.mark.parametrize(
    "words", ["more than 5", "at least 5", "minus 5", "the square root of 5", "5 and a half"]
)
def test_words_that_change_a_number_are_not_dropped(words):
    assert not grade("5", f"The answer is {words}.").correct


def test_answers_in_words():
    assert grade("-5", "The answer is negative 5.").correct
    assert grade("Yes", "The answer is yes, because 2 divides it.").correct


CHOICES = "How long is it?\n(A) 12 cm\n(B) $\\frac{3}{4}$ cm\n(C) 20 cm\n(D) none of these"


@pytest.mark.parametrize(
    ("completion", "correct"),
    [
        ("B", True),
        ("(b)", True),
        ("B. 3/4 cm", True),
        ("The answer is **B**.", True),
        ("The answer is B because A is too long.", True),
        ("Answer: B) 0.75 cm", True),
        ("The correct option is (B).", True),
        ("We measure it.\nOption B is correct.", True),
        (r"\boxed{\textbf{(B) }\frac34}", True),
        (r"\boxed{0.75}", True),
        (r"\boxed{12}", False),
        ("A", False),
        ("The answer is B or C.", False),
        ("The answer is (B) and (C).", False),
        (r"\boxed{B, C}", False),
        (r"\boxed{BC}", False),
        (r"\boxed{(B)(C)}", False),
        (r"\boxed{(B) 20}", False),
        (r"\boxed{(C) 0.75}", False),
        ("(A) 12 cm\n(C) 20 cm\n(B) 0.75 cm", False),
        ("A: 12\nC: 20\nB: 0.75", False),
        ("It is not B.", False),
    ],
)
def test_multiple_choice(completion, correct):
    assert grade("B", completion, CHOICES).correct is correct


@pytest.mark.parametrize(
    "prompt",
    [
        "Pick one. A. 4 B. 6 C. 9",
        "Pick one.\nA) 4\nB) 6\nC) 9\nThink first.",
        r"Pick one. $\textbf{(A)}\ 4 \qquad \textbf{(B)}\ 6 \qquad \textbf{(C)}\ 9$",
        "Example: (A) 6 (B) 4\nNow pick one: (A) 4 (B) 6 (C) 9",
    ],
)
def test_letters_and_values_stand_for_each_other(prompt):
    assert grade("B", "6", prompt).correct
    assert grade("6", "B", prompt).correct
    assert not grade("B", "4", prompt).correct
    assert not grade("6", "C", prompt).correct


def test_options_in_words_and_several_right_letters():
    assert grade("D", "Answer: None of these", CHOICES).correct
    assert grade("AC", "Answer: C and A", CHOICES).correct
    assert not grade("AC", "Answer: A, B, C", CHOICES).correct
    assert not grade("A", "A triangle has no such side.", CHOICES).correct
    assert not grade("B", r"\boxed{0.75}").correct


def test_millions_count_as_units_only_when_asked_for():
    assert grade("5", "Answer: 5 million", "How many million people live there?").correct
    assert not grade("5", "Answer: 5 million", "How many people live there?").correct
