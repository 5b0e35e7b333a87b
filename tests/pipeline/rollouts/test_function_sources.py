"""Which edits make a new version of a function, and that what was read is what runs."""

import pickle
import subprocess
import sys

import pytest

from rewardline._pipeline.rollouts.function_sources import pickle_function, read_function

FILES = {
    "rewards.py": "import json\ndef f():\n    from kit.near import N\n    return N\n",
    "kit/__init__.py": "",
    "kit/near.py": "from .far import N\ndef f(): return N\n",
    "kit/far.py": "N = 1\n",
    "unused.py": "",
}
CALL = """
import pickle, sys
from rewardline._pipeline.rollouts.function_imports import import_function
print(import_function(pickle.load(sys.stdin.buffer))())
"""


def project(folder):
    for name, code in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code)
    return folder


def called_elsewhere(source):
    return int(subprocess.check_output([sys.executable, "-P", "-c", CALL], input=pickle.dumps(source)))


@pytest.mark.parametrize("target", ["rewards.py:f", "rewards:f", "kit.near:f"])
def test_a_version_follows_the_files_that_it_imports_and_not_their_place(tmp_path, target):
    first, copy = (read_function(target, project(tmp_path / each)) for each in "ab")
    (tmp_path / "a/unused.py").write_text("N = 2")
    assert first.version == copy.version == read_function(target, tmp_path / "a").version
    (tmp_path / "a/kit/far.py").write_text("N = 2")
    assert read_function(target, tmp_path / "a").version != first.version
    assert called_elsewhere(first) == 1


def test_a_function_object_keeps_its_values_and_the_modules_that_it_uses(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(project(tmp_path))
    from kit import near

    def adding(more):
        return pickle_function(lambda: near.f() + more, tmp_path)

    first, same, other = adding(1), adding(1), adding(2)
    (tmp_path / "kit/far.py").write_text("N = 50")
    assert first.version == same.version and len({first.version, other.version, adding(1).version}) == 3
    assert called_elsewhere(first) == 2
