"""The grader's interface, and the faults that people report in other graders."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rewardline._pipeline.answers import BadReference, Grade, grade
from tests.support.shared import CHECKOUT


@pytest.mark.parametrize(
    ("reference", "completion", "correct"),
    [
        ("58", "The answer is 40 at first sight, but 18 were missed.\n\nFinal Answer: **58**", True),
        ("40", "The answer is 40 at first sight, but 18 were missed.\n\nFinal Answer: **58**", False),
        ("9", r"First \boxed{6}, no wait, \boxed{9}", True),
        ("6", r"First \boxed{6}, no wait, \boxed{9}", False),
        ("0.0000002", r"\boxed{0.0000004}", False),
        (r"\frac{1}{2^{99}}", r"\boxed{\frac{1}{2^{98}}}", False),
        (r"e^{-50}", r"\boxed{e^{-51}}", False),
        ("(0.0000002, 1]", r"\boxed{(0.0000004, 1]}", False),
        (r"3\sqrt{7}", r"\boxed{3}", False),
        (r"3\sqrt{7}", r"\boxed{3\sqrt{7}}", True),
        ("x+y-3=0", "4x - y=0", False),
        ("x+y-3=0", "0", False),
        ("2 and 5", r"\boxed{5}", False),
        ("2", r"It is $2\sqrt(3)$", False),
        ("2", r"\boxed{2 \frac{1}}", False),
        ("2", r"\boxed{2 +}", False),
        ("2", r"\boxed{2) + 7}", False),
        ("21", r"Maybe \boxed{21}. No, that is wrong; the result is \boxed{", False),
        ("21", r"Maybe \boxed{21}. Let me check. It is \boxed{21", False),
        ("21", "\\boxed{21}\nOn reflection, the final answer is", False),
        ("21", "<answer>21</answer> Let me redo it. <answer>2", False),
        ("64", "#### 64\n" + "That settles part 2. " * 30, True),
        ("15", r"3 times 5 is \boxed{15.}", True),
        ("12", r"\boxed{9^{9^{9^{9}}}}", False),
        ("12", r"\boxed{(10^{12})!}", False),
    ],
)
def test_reported_faults(reference, completion, correct):
    assert grade(reference, completion).correct is correct


def test_works_in_many_threads_at_once():
    def check(n):
        return grade(rf"{n}\sqrt{{2}}", rf"So \boxed{{\sqrt{{{2 * n * n}}}}}.").correct

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, range(2, 22)))


@pytest.mark.parametrize(
    ("reference", "why"),
    [
        ("", "empty"),
        (" \n", "empty"),
        ("$$", "no answer"),
        (r"\text{ }", "no answer"),
        ("???", "no answer"),
        (r"\boxed{}", "without an answer"),
        (r"\frac{1}{", "never closed"),
        (r"\frac{1}", "breaks off"),
        ("x =", "breaks off"),
    ],
)
def test_a_bad_reference_fails_even_without_an_answer(reference, why):
    for completion in (r"\boxed{3}", ""):
        with pytest.raises(BadReference, match=why):
            grade(reference, completion)


@pytest.mark.parametrize("reference", ["She sells 48 + 24 = 72.\n#### 72", r"Adding gives $\boxed{72}$."])
def test_a_reference_may_be_a_worked_solution(reference):
    assert grade(reference, "72") == Grade(True, "72")
    assert grade(reference, "48") == Grade(False, "48")


def test_numbers_need_no_sympy_or_pint_and_nothing_is_logged():
    script = (
        "import sys; from rewardline._pipeline.answers import grade, warm_up\n"
        "assert grade('1250', 'Final answer: $1,250.00').correct\n"
        "assert not grade('3/4', 'It is 70%.').correct\n"
        "assert grade('B', '故选 B', 'A. 4 B. 7').correct and grade('5 cm', '5 centimetres').correct\n"
        "assert not {'sympy', 'pint'} & sys.modules.keys()\n"
        "warm_up(); assert 'math_verify' in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


DEGENERATE = [
    *"{}($*#\n 9\\.,-=",
    *("\\boxed{", "\\boxed{1}", "<answer>", "<answer>1</answer>", "1,", "1 ", "1\n", ",000", "a ", "1 or "),
    *("The answer is ", "answer: 1\n", "#### ", "A: ", "\\text{", "\\[", "\\begin{a}", "(A) ", "x=", "1. "),
    *(
        '{"answer":',
        '{"a":1}',
        ',"answer":"',
        "答案是",
        "1个",
        "或",
        "1 m ",
        "1.000",
        "]1,",
        "[[1],",
        "B. x\n",
        "!",
    ),
]


@pytest.mark.parametrize("piece", DEGENERATE)
@pytest.mark.parametrize("size", [1500, 10_000, pytest.param(100_000, marks=pytest.mark.thorough)])
def test_degenerate_output_is_wrong(piece, size):
    flood = piece * (size // len(piece))
    for completion in (flood, f"Final answer: {flood}", f"\\boxed{{{flood}}}", f"<answer>{flood}</answer>"):
        assert not grade("7", completion, prompt=flood).correct
