"""Which edits make a new version of a function, and that what was read is what runs."""

import decimal
import importlib
import os
import pickle
import subprocess
import sys

import pytest

from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.setups import worker_id
from rewardline._pipeline.rollouts.function_objects import pickle_function
from rewardline._pipeline.rollouts.function_sources import read_function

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


HELPER = """
import dataclasses, decimal, functools

decimal.getcontext().prec = 7
WEIGHT, WORDS = 1, {"a", "b", "c", "d", "e"}

@dataclasses.dataclass
class Settings:
    bonus: int = 0

SETTINGS = Settings()

@functools.cache
def weighted(n):
    return weighted(n - 1) + WEIGHT if n else SETTINGS.bonus
"""


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def imported(code):
        (tmp_path / "a_helper.py").write_text(code)
        importlib.invalidate_caches()
        return importlib.import_module("a_helper")

    with decimal.localcontext():
        yield imported
    del sys.modules["a_helper"]


def test_a_function_object_has_what_this_process_changed_in_its_modules(tmp_path, imported):
    helper = imported(HELPER)
    weighted = helper.weighted
    before = pickle_function(lambda: weighted(2), tmp_path)
    helper.WEIGHT, helper.SETTINGS.bonus = 10, 300
    after = pickle_function(lambda: helper.weighted(2) + helper.decimal.getcontext().prec, tmp_path)
    assert (called_elsewhere(before), called_elsewhere(after)) == (2, 327)


@pytest.mark.parametrize(
    "code", ["import threading\nLOCK = threading.Lock()", "def late():\n    from a_helper import N"]
)
def test_modules_that_cannot_be_copied_are_imported_with_a_warning(tmp_path, imported, caplog, code):
    helper = imported(f"N = 1\n{code}")
    assert called_elsewhere(pickle_function(lambda: helper.N, tmp_path)) == 1
    assert "uses a_helper, whose variables cannot be copied" in caplog.text


def test_a_function_object_has_the_same_version_in_every_process(tmp_path):
    (tmp_path / "a_helper.py").write_text(HELPER)
    code = f"import a_helper, {pickle_function.__module__} as m\n"
    code += "print(m.pickle_function(lambda: a_helper.WEIGHT, None).version)"
    seeded = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    assert (
        len({subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env) for env in seeded})
        == 1
    )


def test_a_function_object_gets_new_workers_when_a_variable_that_it_names_changes(monkeypatch):
    def bonus():
        """With this text first, None follows the name in the pickle."""
        return os.environ.get("A_BONUS", None)

    rubrics = {"default": {"components": {"a": {"type": "function", "function": "f"}}}}
    config = load_config({"functions": {"f": bonus}, "rubrics": rubrics})
    before = worker_id(config, "rules")
    monkeypatch.setenv("A_BONUS", "2")
    assert worker_id(config, "rules") != before
