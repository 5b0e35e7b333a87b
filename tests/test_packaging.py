"""However it is installed, it takes no name but its own, and runs away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support.shared import CHECKOUT

FOLDERS = {
    "rewardline": "rewardline",
    "pipeline": "rewardline/_pipeline",
    "workers": "rewardline/_workers",
    "gpu_workers": "rewardline/_gpu_workers",
    "migrations": "rewardline_migrations",
}
OWN_FUNCTION = """
from pipeline import data
from workers import ONE

def own():
    return ONE + data.TWO
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(
    params=["wheel", *(pytest.param(way, marks=pytest.mark.thorough) for way in ("git", "editable"))]
)
def python(request, tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(CHECKOUT / folder, source / folder, True, shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    # Our dependencies come from this environment. A .pth line does not bring its editable install along.
    venv.create(tmp_path / "venv")
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "venv/bin/python"
    if request.param == "git":
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m source"):
            run("git", *command.split(), cwd=source)
    if request.param == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    target = {
        "wheel": source.glob("dist/*.whl"),
        "git": [f"git+{source.as_uri()}"],
        "editable": ["-e", source],
    }
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", "--no-compile"]
    run(python, "-m", "pip", "install", *options, *target[request.param])
    if request.param != "editable":
        assert {str(path.relative_to(site)) for path in site.rglob("*.py")} == {
            f"{installed}/{path.relative_to(CHECKOUT / folder)}"
            for folder, installed in FOLDERS.items()
            for path in (CHECKOUT / folder).rglob("*.py")
        }
    return python


def test_it_runs_beside_a_users_own_pipeline_and_workers(python, tmp_path):
    work = tmp_path / "work"
    (work / "pipeline").mkdir(parents=True)  # with no __init__.py, any installed package would win
    (work / "pipeline/data.py").write_text("TWO = 2")
    (work / "workers.py").write_text("ONE = 1")
    (work / "rewards.py").write_text(OWN_FUNCTION)
    (work / "groups.jsonl").write_text(json.dumps({"prompt": "p", "completions": ["4"], "reference": "4"}))
    components = {"own": {"type": "function", "function": "own"}, "correct": {"type": "math"}}
    config = {"functions": {"own": "rewards.py:own"}, "rubrics": {"default": {"components": components}}}
    (work / "rewards.yaml").write_text(json.dumps(config))

    scored = run(python, "-m", "rewardline", "score", "groups.jsonl", "--config", "rewards.yaml", cwd=work)
    assert json.loads(scored)["rewards"] == [4]
    assert "wrote groups.jsonl, rewards.py, rewards.yaml\n" in run(
        python, "-m", "rewardline", "init", "agent", cwd=tmp_path
    )
    program = "from pipeline import data; import rewardline; rewardline.Client('absent.yaml')"
    failed = subprocess.run([python, "-c", program], cwd=work, capture_output=True, text=True)
    assert failed.stderr.splitlines()[-1].startswith("rewardline.ConfigError: ")
