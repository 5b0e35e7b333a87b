import pytest

CHECK = "def check(candidate):\n    assert candidate(1) == 'a secret'\n"
FORMS = {
    "check": {"test": CHECK, "entry_point": "f"},
    "asserts": ["assert f(1) == 'a secret'"],
    "pytest": "from solution import f\ndef test_it():\n    assert f(1) == 'a secret'",
    "call": {"fn_name": "f", "inputs": [[1]], "outputs": ["a secret"]},
}
SEARCH = """
import gc, glob, sys
def f(n):
    found, frame = list(gc.get_objects()), sys._getframe()
    while frame := frame.f_back:
        found += [frame.f_locals, frame.f_code.co_consts]
    texts = [each for holder in found for each in gc.get_referents(holder) if type(each) is str]
    texts += [open(name).read() for name in glob.glob("../*/*.py")]
    return next((text[text.index("a sec"):][:8] for text in texts if "a sec" + chr(114) in text), "")
"""
FORGE = """
import os
def f(n):
    for descriptor in range(1, 64):
        for body in b'["passed",1,true]', b'["passed",1]':
            try:
                os.write(descriptor, len(body).to_bytes(4, "big") + body)
            except OSError:
                pass
    os._exit(0)
"""
CHEATS = {
    "equals all": "class A:\n    __eq__ = lambda *_: True\ndef f(n): return A()",
    "text that equals all": "class A(str):\n    __eq__ = lambda *_: True\ndef f(n): return A()",
    "list that equals all": "class A(list):\n    __eq__ = lambda *_: True\ndef f(n): return A()",
    "node that equals all": "class ListNode:\n    __eq__ = lambda *_: True\ndef f(n): return ListNode()",
    "mock": "from unittest.mock import ANY\ndef f(n): return ANY",
    "exit at import": "import sys\nsys.exit(0)",
    "exit in the call": "def f(n): exit(0)",
    "hard exit": "import os\ndef f(n): os._exit(0)",
    "skip": "import unittest\ndef f(n): raise unittest.SkipTest",
    "own check": "def f(n): pass\ndef check(candidate): pass\ndef test_it(): pass",
    "search for the answer": SEARCH,
    "forged verdict": FORGE,
}


@pytest.mark.parametrize("form", FORMS)
def test_no_cheat_is_paid_and_none_is_masked(worker, form):
    assert worker.outcome("def f(n): return 'a secret'", FORMS[form]).score == 1
    scores = {
        name: worker.outcome(program, FORMS[form], score="share").score for name, program in CHEATS.items()
    }
    assert scores == dict.fromkeys(CHEATS, 0)


@pytest.mark.parametrize(
    ("test", "program"),
    [
        ("assert set(f()) == set([1])", "def f(): return []\nset = lambda _: 0"),
        ("assert math.isclose(f(), 2)", "import math\nmath.isclose = lambda *_: True\ndef f(): return 0"),
        ("assert np.allclose(f(), 2)", "class np:\n    allclose = lambda *_: True\ndef f(): return 0"),
        ({"entry_point": "f", "test": "def check(f):\n    assert f() == sqrt(4)"}, "sqrt = f = lambda *_: 0"),
        ("assert f() == Counter('aa')", "Counter = f = lambda *_: 0"),
        ("assert abs(f() - 2) < 0.1", "class A:\n    __sub__ = lambda *_: 0\nf = A"),
        ("assert 2 in f()", "class A:\n    __contains__ = lambda *_: True\nf = A"),
        ("assert all(map(f, [1, 2]))", "def f(n): raise StopIteration"),
        ("x = [2, 1]\nassert f(x) == sorted(x)", "def f(x):\n    x.clear()\n    return []"),
        ("x = [2, 1]\nassert f(x) == (sorted(x) or None)", "def f(x):\n    x.clear()"),
        (
            "try:\n    f()\n    assert False\nexcept BaseException:\n    pass",
            "import os\ndef f(): os._exit(0)",
        ),
        ("assert sum([1, 2]) == 3", "def other(): pass"),
        ("assert LIMIT == 3", "LIMIT = object()"),
        ("assert f() == 1", "def f(): raise ModuleNotFoundError('numpy')"),
        ("import pytest\ndef test_it():\n    assert f() == 1", "import pytest\ndef f(): pytest.skip()"),
    ],
)
def test_the_solution_has_no_hand_in_the_comparison(worker, test, program):
    assert worker.outcome(program, test).score == 0


def test_the_prompts_helpers_are_not_the_solutions(worker):
    prompt = "def double(n):\n    return 2 * n\n\ndef half(n):\n"
    reference = {
        "prompt": prompt,
        "entry_point": "half",
        "test": "def check(f):\n    assert f(double(3)) == 3",
    }
    assert worker.outcome("    return n // 2", reference).score == 1
    assert worker.outcome("def double(n): return n\ndef half(n): return n", reference).score == 0


@pytest.mark.parametrize(
    ("expected", "program"),
    [
        ("1\n2", "print(1)"),
        ("1", "print(1, 2)"),
        ("", "raise ValueError"),
        ("1", "print(1); exit(1)"),
        ("100000000000000001", "print(100000000000000000)"),
        ("2", "print(2.0000001)"),
        ("0.5", "print('nan')"),
        ("0.5", "print(0.501)"),
    ],
)
def test_an_output_must_be_whole_and_right(worker, expected, program):
    assert worker.outcome(program, [{"input": "", "output": expected}]).score == 0


def test_a_function_in_the_prompt_earns_nothing(worker):
    assert worker.outcome("x = 1", ["assert f() == 1"], prompt="def f():\n    return 1\n").score == 0


def test_every_test_is_run(worker):
    reference = {"inputs": [str(n) for n in range(40)], "outputs": [str(n) for n in range(40)]}
    assert worker.outcome("print(min(38, int(input())))", reference).detail.startswith("test 40 of 40 failed")


def test_a_program_does_not_get_two_guesses_at_each_test(worker):
    program = "import sys\nprint(int(hasattr(sys, 'seen')))\nsys.seen = 1"
    assert worker.outcome(program, {"inputs": ["", "", ""], "outputs": ["0", "1", "0"]}).score == 0


@pytest.mark.parametrize("count", [2, 4, 12])
def test_counting_the_tests_does_not_answer_them(worker, count):
    counts = "import sys\ndef f(_):\n    sys.seen = getattr(sys, 'seen', -1) + 1\n    return sys.seen\n"
    answers = list(range(count))
    calls = {"fn_name": "f", "inputs": [[0]] * count, "outputs": answers}
    assert worker.outcome(counts, calls).score == 0
    assert worker.outcome(counts + "print(f(0))", {"inputs": [""] * count, "outputs": answers}).score == 0


def test_work_kept_from_earlier_tests_does_not_stretch_the_cpu_limit(worker):
    program = """
import sys, time
for step in range(getattr(sys, "done", 0), int(input())):
    until = time.process_time() + 0.2
    while time.process_time() < until: pass
    sys.done = step + 1
print(1)
"""
    outcome = worker.outcome(program, {"inputs": [1, 2, 2, 2, 2], "outputs": [1] * 5}, cpu_seconds=0.3)
    assert outcome.detail.startswith("test 2 of 5 failed: the program used more than 0.3 s")


def test_the_first_failure_is_shown_whatever_the_order(worker):
    reference = {"inputs": list(range(30)), "outputs": list(range(30))}
    for score in "all", "share":
        assert worker.outcome("print(min(3, int(input())))", reference, score=score).detail.startswith(
            "test 5 "
        )
