import base64
import json
import pickle
import shutil
import zlib

import pytest

from ops.benchmarks.code.agreement import disagreements, groups_in
from tests.support.shared import shared_file

ADD, SUBTRACT = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
STUB = 'def add(a, b):\n    """The sum."""\n'
CHECK = "def check(candidate):\n    assert candidate(1, 2) == 3\n    assert candidate(2, 0) == 2\n"
HUMANEVAL = {"prompt": STUB, "test": CHECK, "entry_point": "add"}
CASES = [{"input": "1 2\n", "output": "3\r\n", "testtype": "stdin"}, {"input": "2 5", "output": "7"}]
FUNCTIONAL = [{"input": "1\n2", "output": "3", "testtype": "functional"}]
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")


def packed(value):
    return base64.b64encode(zlib.compress(pickle.dumps(value))).decode()


@pytest.mark.parametrize(
    "reference",
    [
        HUMANEVAL,
        {"prompt": STUB, "test": CHECK + "check(add)\n"},
        {"test": CHECK + "def test_check():\n    check(add)\ntest_check()\n"},
        {"test_list": ["assert add(x, 2) == 3"], "test_setup_code": "x = 1", "prompt": "Write a sum."},
        {"test_list": ["assert math.isclose(add(0.1, 0.2), 0.3)"], "test_imports": []},
        ["assert add(1, 2) == 3"],
        '["assert add(1, 2) == 3"]',
        "for n in range(3):\n    assert add(n, 1) == n + 1",
        {"fn_name": "add", "inputs": [[1, 2]], "outputs": [[3]]},
        {"input_output": '{"fn_name": "add", "inputs": [[0.1, 0.2]], "outputs": [0.3]}'},
        {"fn_name": "add", "inputs": ["1\n2"], "outputs": ["3"]},
        {"public_test_cases": json.dumps(FUNCTIONAL), "metadata": '{"func_name": "add"}'},
        [FUNCTIONAL[0] | {"metadata": {"func_name": "add"}}],
        "from solution import add\ndef test_it():\n    assert add(1, 2) == 3",
        "def test_it():\n    assert add(1, 2) == 3",
        "import pytest, solution\n@pytest.mark.parametrize('n', [0, 1])\ndef test_it(n):\n"
        "    assert solution.add(1, n) == pytest.approx(1 + n)",
        "import unittest\nfrom solution import *\nclass Sums(unittest.TestCase):\n    def test_it(self):\n"
        "        with self.subTest():\n            self.assertEqual(add(1, 2), 3)",
    ],
)
def test_tests_of_a_function_tell_right_from_wrong(worker, reference):
    assert [worker.outcome(each, reference).score for each in (ADD, SUBTRACT, "x = 1")] == [1, 0, 0]


@pytest.mark.parametrize(
    "reference",
    [
        CASES,
        json.dumps({"inputs": ["1 2\n"], "outputs": ["3\n"]}),
        {"inputs": [["1 2"]], "outputs": [["3"]], "fn_name": None},
        {"public_tests": {"input": [], "output": []}, "generated_tests": {"input": ["1 2"], "output": ["3"]}},
        {"verification_info": {"language": "python", "test_cases": CASES}},
        {"public_test_cases": "[]", "private_test_cases": packed(json.dumps(CASES))},
        {
            "official_tests": [{"input": "1 2", "output": "three"}],
            "generated_checker": "import sys\nprint(100 * (open(sys.argv[3]).read() == '3\\n'))",
        },
    ],
)
def test_tests_of_standard_input_tell_right_from_wrong(worker, reference):
    programs = [f"print({name}(map(int, input().split())))" for name in ("sum", "max")]
    assert [worker.outcome(each, reference).score for each in programs] == [1, 0]


def test_the_groups_prompt_is_continued_where_the_reference_has_none(worker):
    for reference in {"test": CHECK, "entry_point": "add"}, ["assert add(1, 2) == 3"]:
        assert worker.outcome("    return a + b", reference, prompt=STUB).score == 1


def test_the_groups_metadata_may_name_the_function(worker):
    program = "class Solution:\n    def add(self, a: int, b: Optional[int]):\n        return a + b"
    assert worker.outcome(program, FUNCTIONAL, {"func_name": "add"}).score == 1


@pytest.mark.parametrize(
    "reference",
    [
        None,
        [],
        "42",
        {"inputs": [], "outputs": []},
        {"inputs": ["1"], "outputs": []},
        '{"inputs": ["1"',
        {"answer": 3},
        FUNCTIONAL,
        ["assert add(1, 2) =="],
        ["assert True"],
        ["assert 1 == 1"],
        {"test": "def check(candidate):\n    pass", "entry_point": "add"},
        "import no_such_library\nassert add(1, 2) == 3",
        "import pytest\n@pytest.mark.skip\ndef test_it():\n    assert add(1, 2) == 3",
    ],
)
def test_unreadable_tests_or_none_are_invalid(worker, reference):
    assert worker.outcome(ADD, reference).score.kind == "invalid"


def test_a_pickle_is_never_loaded(worker, tmp_path):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "loaded"), "w")

    assert worker.outcome(ADD, {"private_test_cases": packed(Opens())}).score.kind == "invalid"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "completion",
    [
        "    return a + b\n",
        "    return a + b<|endoftext|>",
        "    return a + b\n```\nThat is all.",
        "```python\n    return a + b\n```",
        f"```python\n{SUBTRACT}```\nNo, rather:\n```py\n{ADD}```\nUse it so:\n```python\nprint(add(1))\n```",
        f"<think>\n```python\n{SUBTRACT}```\n</think>Here: ```python\n{ADD}",
        f"```\n{ADD}```\n```\n3\n```".replace("\n", "\r\n"),
        "1. Write:\n   ```Python\n   def add(a, b):\n       return a + b\n   ```",
        f"<answer>\n{ADD}</answer>",
        f"from __future__ import annotations\n{ADD}if __name__ == '__main__':\n    input()",
        'def add(a, b):\n    """\n    ```\n    add(1, 2)\n    ```\n    """\n    return a + b',
    ],
)
def test_the_program_is_found(worker, completion):
    assert worker.outcome(completion, HUMANEVAL).score == 1


@pytest.mark.parametrize("completion", ["", "I cannot.", f"<think>```python\n{ADD}```"])
def test_no_program_scores_zero(worker, completion):
    assert worker.outcome(completion, HUMANEVAL).score == 0


def test_lists_and_trees_travel_as_data(worker):
    reverse = (
        "class Solution:\n    def flip(self, head: Optional[ListNode]) -> Optional[ListNode]:\n"
        "        last = None\n        while head:\n            head.next, last, head = last, head, head.next\n"
        "        return last\n    def left(self, root: TreeNode) -> TreeNode:\n        return root.left"
    )
    flips = {"fn_name": "flip", "inputs": ["[1,2,3]", "[]"], "outputs": ["[3,2,1]", "[]"]}
    lefts = {"fn_name": "left", "inputs": ["[1,2,3,null,4]"], "outputs": ["[2,null,4]"]}
    long = (
        "def check(candidate):\n    head = tail = ListNode(0)\n    for n in range(1, 20000):\n"
        "        head = ListNode(n, head)\n    assert candidate(head) is tail and tail.next.val == 1"
    )
    for reference in flips, lefts, {"test": long, "entry_point": "Solution().flip"}:
        assert worker.outcome(reverse, reference).score == 1


def test_a_share_counts_each_test_and_the_evidence_is_of_the_first_failure(worker):
    outcome = worker.outcome(SUBTRACT, HUMANEVAL | {"test": CHECK + "    assert True"}, score="share")
    assert outcome.score == 0.5
    assert outcome.detail.startswith(
        "test 1 of 2 failed: wrong answer\ntest: assert candidate(1, 2) == 3\ninput: 1, 2\nexpected: 3\ngot: -1\n"
    )
    outcome = worker.outcome("n = int(input()[0])\nprint(3 // (2 - n))", CASES, score="share")
    assert outcome.score == 0.5 and outcome.fingerprint.startswith("code@1 python3")
    assert "input: 2 5\nexpected: 7\nstderr: line 2, in <module>\nZeroDivisionError" in outcome.detail
    assert "CPU time: " in outcome.detail


def test_a_checker_decides_among_right_answers(worker):
    def outcome(program, checker):
        return worker.outcome(program, [{"input": "", "output": "1 2"}], checker=checker, timeout=0.3)

    scores = [outcome(f"print('{text}')", "any_order").score for text in ("2 1", "2 2", "nonsense")]
    assert scores == [1, 0, 0]
    failures = [outcome("print(1)", name).score.kind for name in ("broken", "vague", "endless")]
    assert failures == ["crash", "invalid", "timeout"]
    calls = {"fn_name": "split", "inputs": [[5]], "outputs": [[2, 3]]}
    assert worker.outcome("def split(n): return 0, n", calls, checker="pair_sums").score == 1
    assert worker.outcome(ADD, HUMANEVAL, checker="any_order").score.kind == "invalid"


@needs_compiler
def test_cpp_on_standard_input(worker):
    program = (
        '```c++\n#include <cstdio>\nint main() { int a, b; scanf("%d %d", &a, &b); printf("%d", A); }\n```'
    )
    bodies = ["a + b", "3", "a +", "*(volatile int*)0"]
    outcomes = [
        worker.outcome(program.replace("A", each), CASES, language="cpp", score="share") for each in bodies
    ]
    assert [each.score for each in outcomes] == [1, 0.5, 0, 0]
    assert "compile error" in outcomes[2].detail and "Segmentation fault" in outcomes[3].detail


@needs_compiler
def test_cpp_asserts_must_come_to_their_end(worker):
    reference = {"prompt": "int add(int a, int b){\n", "test": "int main(){ assert(add(1, 2) == 3); }"}
    whole = "```cpp\nint add(int a, int b) { return a + b; }\nint main() { return 1; }\n```"
    completions = ["return a + b; }", whole, "return 0; }\n#define NDEBUG", "exit(0); }"]
    assert [worker.outcome(each, reference, language="cpp").score for each in completions] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "name",
    [
        "humaneval",
        "leetcode_nodes",
        *(
            pytest.param(name, marks=pytest.mark.thorough)
            for name in "apps_train humaneval_base humaneval_cpp lcb_call lcb_stdio leetcode mbpp".split()  # noqa: SIM905
        ),
    ],
)
def test_agreement_with_public_labels(name):
    count, differing = disagreements(groups_in(shared_file(f"data/code/{name}.jsonl")))
    assert len(differing) <= count // 100, differing
