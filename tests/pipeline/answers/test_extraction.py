"""Which part of a completion counts as its answer. The cases are model-labelled."""

import pytest

from rewardline._pipeline.answers import Grade, grade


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
        "So she has 42!",
        "So there are 42 tiles.\n\nThanks for asking! Great question. Does that make sense?",
        "\\boxed{42}\nThis is the final answer",
        "<answer>42</answer> I put it in <answer> as asked.",
        '{"answer": {"value": 42}}',
        "She has 6*7=<<6*7=42>>42 apples.",
        "Answer: 2 * 3 = 6 rows.\nThey hold 6 * 7 = 42 seats.",
        "**The answer is 42!**",
        "She has 42 apples (6 rows of 7).",
        "It comes to 42.00, rounded to 2 decimal places.",
        "So there are 42 seats.\n\nHope this helps! Would you like 2 more examples?",
        "\\boxed{42}\n\nThe final answer is boxed above. Thanks!",
        "\\boxed{42}\n\nThe final answer is rounded to 2 decimal places.",
        "#### 42\nSo the answer is even.",
        "<answer>42</answer> It is between <answer> and </answer>.",
        "<answer>42</answer> I used `<answer>` as asked.",
        "Rows: 2 * 3 = \\boxed{6}\nSeats: 6 * 7 = \\boxed{42}",
        "Rows: \\boxed{6}\n\n**Final answer:** \\boxed{42}",
        r"\boxed{41}. But I dropped a term, which makes \boxed{42}.",
        r"The answer is: \[ \text{The answer is 42} \]",
        '{"answer": 42, "why": "The answer is 41 without the last one."}',
        '{"why": "It says \\"answer\\": 41, and \\\\boxed{40}", "answer": "42"}',
        "Here it is:\n```json\n{'steps': [{'result': 6}], 'answer': '42 seats',}\n```",
        '{"answer": 41, "final_answer": "\\boxed{\\frac{84}{2}}"}',
        '<answer>{"answer": 42}</answer>',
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
        r"One reading gives \boxed{3}. The other gives \boxed{5}.",
        r"If n = 1, then \boxed{3}; if n = 2, then \boxed{5}.",
        r"So \boxed{3}, but it could also be \boxed{5}.",
        r"\boxed{3}. " + "That is one way to read it. " * 9 + r"Alternatively, \boxed{5}.",
        r"<answer>3</answer> or \boxed{5}",
        r"\boxed{3} if x is even but \boxed{5} if odd",
        r"Either \boxed{3}, or if no zero is allowed, \boxed{5}",
        "Case 1: 1+2=\\boxed{3}\nCase 2: 1+4=\\boxed{5}",
        r"\boxed{3} or 5 apples",
        r"\boxed{3} or, finally, \boxed{5}",
        "If x > 0 the answer is 3. If x < 0 the answer is 5.",
        '{"answer": 3, "answer": 5}',
        '{"answer": [3, 5]}',
        '{"answer": 3}\n{"answer": 5}',
        "Answer: 3\nAnswer: 5\nThe answer is exact.",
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
        '{"answer": 5',
        '{"work": "so 5", "answer": ""}',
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
    "words", ["more than 5", "at least 5", "minus 5", "the square root of 5", "5 and a half", "5 thirds"]
)
def test_words_that_change_a_number_are_not_dropped(words):
    assert not grade("5", f"The answer is {words}.").correct


@pytest.mark.parametrize(
    "later", ["The answer is wrong.", "The final answer is undefined.", "Final answer: none"]
)
def test_later_words_may_take_a_box_back(later):
    assert not grade("5", f"\\boxed{{5}}\n{later}").correct


def test_a_direction_counts_wherever_it_stands():
    assert grade("$40 profit", "She makes a profit of $40.").correct
    assert not grade("$40 profit", "She makes a loss of $40.").correct
    assert not grade("5 m east", "Answer: 5 m to the west").correct


def test_a_unit_after_the_box_counts():
    assert grade("8 kW", r"It takes $\boxed{8}$ kW.").correct
    assert not grade("8 W", r"It takes $\boxed{8}$ kW.").correct


def test_a_point_or_a_function_is_no_choice():
    assert not grade("A (1, 2)", r"\boxed{A (3, 4)}").correct
    assert not grade("9", r"\boxed{F(9)}").correct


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
        ("We rule out 12 and 20.\n\n**B. 0.75 cm**", True),
        ("The answer is B (0.75 cm).", True),
        ("The answer is 0.75 cm (option B).", True),
        (r"\boxed{B} \boxed{0.75}", True),
        (r"\[ \text{The answer is (B)} \]", True),
        (r"\boxed{B} \boxed{20}", False),
        (r"\boxed{20 (B)}", False),
        (r"\boxed{B (C)}", False),
        ("Answer: B. None of these", False),
        ("A. It may be 12.\nB. It may be 0.75.", False),
        ("B. 0.75 cm\n\nIt is less than 12 cm.", True),
        ("Answer: B, 0.75", True),
        ('{"choice": "B"}', True),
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
    assert not grade("AC", r"\boxed{A} or \boxed{C}", CHOICES).correct
    assert not grade("AC", "Answer: A, B, C", CHOICES).correct
    assert not grade("A", "A triangle has no such side.", CHOICES).correct
    assert not grade("B", r"\boxed{0.75}").correct


def test_millions_count_as_units_only_when_asked_for():
    assert grade("5", "Answer: 5 million", "How many million people live there?").correct
    assert not grade("5", "Answer: 5 million", "How many people live there?").correct
