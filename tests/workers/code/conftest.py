import pytest

from ops.harness.code_worker import direct_code_worker

CHECKERS = """
def any_order(expected, output):
    return sorted(map(int, output.split())) == sorted(map(int, expected.split()))

def pair_sums(input, output):
    return sum(output) == input[0]

def broken(output):
    raise KeyError("typo")

def vague(output):
    return "yes"

def endless(output):
    while True:
        pass
"""


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    file = tmp_path_factory.mktemp("checkers") / "checkers.py"
    file.write_text(CHECKERS)
    names = ["any_order", "pair_sums", "broken", "vague", "endless"]
    with direct_code_worker({name: f"{file}:{name}" for name in names}, processes=1) as worker:
        yield worker
