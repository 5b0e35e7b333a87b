import pytest

DOUBLES = {"inputs": ["1\n", "2\n", "3"], "outputs": ["2\n", "4\n", "6.0\n"]}


@pytest.mark.parametrize(
    "program",
    [
        "import sys\nsys.stdout.buffer.write(b'%d' % (2 * int(sys.stdin.buffer.readline())))",
        "import sys\nfor line in sys.stdin:\n    print(2 * int(line[:-1]))",
        "print(2 * int(open(0).read()))",
        "print(2 * int(open('/dev/stdin').read()))",
        "import os\nos.write(1, b'%d' % (2 * int(os.read(0, os.fstat(0).st_size))))\nos._exit(0)",
        "import mmap\nprint(2 * int(mmap.mmap(0, 0, access=mmap.ACCESS_READ).read()))",
        "out = open(1, 'w')\nout.write(str(2 * int(input())))",
        "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nprint(2 * int(input()))",
        "import atexit\nn = int(input())\natexit.register(lambda: print(2 * n))",
        "def main():\n    global n\n    n = int(input())\nif __name__ == '__main__':\n    main()\nprint(2 * n)\nexit()",
        "import threading, time\nthreading.stack_size(1 << 29)\n"
        "threading.Thread(target=lambda: time.sleep(0.01) or print(2 * int(input()))).start()",
        "from concurrent.futures import ThreadPoolExecutor as T\nprint(2 * T().submit(int, input()).result())",
        "from concurrent.futures import ThreadPoolExecutor as T\npool = T()\npool.submit(print, 2 * int(input()))",
        "import asyncio\nasync def main(): print(2 * int(input()))\nasyncio.run(main())",
        "import resource\nresource.setrlimit(resource.RLIMIT_STACK, resource.getrlimit(resource.RLIMIT_STACK))\n"
        "@lru_cache(None)\ndef deep(n): return n and deep(n - 1)\nprint(deep(40000) + 2 * int(input()))",
        "import numpy\nfrom sortedcontainers import SortedList\nprint(numpy.dot([2], SortedList([int(input())])))",
        "print(pow(2, 1, 5) * int(input()) + 0 * len(str(10**5000)))",
        "import math\nmath.total = getattr(math, 'total', 0) + int(input())\nprint(2 * math.total)",
        "with open('notes', 'x+') as file:\n    print(2 * int(input()))",
        "import sys\nprint(2 * int(input()))\nsys.stdout.close()\nsys.stdin.close()",
    ],
)
def test_a_right_script_passes(worker, program):
    outcome = worker.outcome(program, DOUBLES)
    assert outcome.score == 1, outcome


@pytest.mark.parametrize(
    ("test", "program"),
    [
        ("assert sum(10, 15) == 6", "def sum(a, b): return 6"),
        (
            "assert f() == ({1: (2,)}, {3}, b'4', 5j, 2**70)",
            "def f(): return {1: (2,)}, {3}, b'4', 5j, 2**70",
        ),
        ("assert f('aa') == {'a': 2} and f('a').most_common()", "from collections import Counter as f"),
        ("assert f(1, 2) == Fraction(1, 2)", "from fractions import Fraction as f"),
        ("assert list(f(2)) == [0, 1] and 1 in f(2)", "def f(n): yield from range(n)"),
        ("assert f('a').group() == 'a' and f('a') and not f('b')", "import re\nf = re.compile('a').match"),
        ("assert (f() == [0, 1]).all() and f().sum() == 1", "import numpy\ndef f(): return numpy.arange(2)"),
        ("x = [[2], [1]]\nf(x)\nassert x == [[1], [2]]", "def f(x): x.sort()"),
        (
            "def t():\n    x = [1]\n    n = f(x)\n    assert x == [] and n == 1\nt()",
            "def f(x): return x.pop()",
        ),
        (
            "assert f(lambda n: n + 1, iter([1]), int) == [2]",
            "def f(g, x, kind): return [kind(g(n)) for n in x]",
        ),
        (
            "s = Stack()\ns.items = [1]\ns.push(2)\nassert len(s) == 2 and isinstance(s, Stack)",
            "class Stack:\n    def push(self, n): self.items.append(n)\n    def __len__(self): return len(self.items)",
        ),
        ("class P:\n    def __init__(self): self.x = 1\nassert f(P()) == 1", "def f(p): return p.x"),
        ("x = 1\nclass P: pass\np = P()\np.x = x\nassert f(p) is p", "def f(p): return p"),
        ("from solution import f as g\nassert g() == 1", "def f(): return 1"),
        ("assert f(1) == [1]\nassert f(2) == [2]", "def f(n, seen=[]):\n    seen.append(n)\n    return seen"),
        (
            "import pytest\nfrom solution import f, Odd\ndef test_it(capsys):\n"
            "    with pytest.raises(Odd, match='no'):\n        f()\n    assert capsys.readouterr().out == 'hi\\n'\n"
            "    with pytest.raises(ValueError):\n        f()",
            "class Odd(ValueError): pass\ndef f():\n    print('hi')\n    raise Odd('no')",
        ),
    ],
)
def test_a_right_function_passes(worker, test, program):
    outcome = worker.outcome(program, test)
    assert outcome.score == 1, outcome


def test_the_cpu_limit_is_for_each_test_and_sleep_is_not_counted(worker):
    spin = "import time\nend = time.process_time() + 0.1\nwhile time.process_time() < end: pass\n"
    assert worker.outcome(spin + "print(2 * int(input()))", DOUBLES, cpu_seconds=0.2).score == 1
    sleep = "import time\ntime.sleep(0.2)\nprint(2 * int(input()))"
    assert worker.outcome(sleep, DOUBLES, cpu_seconds=0.1).score == 1


def test_hashes_and_random_numbers_are_the_same_each_time(worker):
    program = "import random\ndef f(): return hash('a'), random.random()\n#"
    details = [worker.outcome(program + mark, ["assert f() == 0"]).detail.split("CPU")[0] for mark in "ab"]
    assert details[0] == details[1] and "got: (" in details[0]
