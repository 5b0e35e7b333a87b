"""The wheel holds all that the main job needs, away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

from tests.support.shared import CHECKOUT

PACKAGES = ["rewardline", "pipeline", "workers", "gpu_workers", "migrations"]


def test_the_wheel_runs_the_readme_example(tmp_path):
    source = tmp_path / "source"
    for package in PACKAGES:
        shutil.copytree(CHECKOUT / package, source / package)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    [wheel] = source.glob("dist/*.whl")
    modules = {
        str(path.relative_to(source)) for package in PACKAGES for path in (source / package).rglob("*.py")
    }
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")}
    assert shipped == {f"rewardline_{name}" if name.startswith("migrations/") else name for name in modules}

    # Our dependencies come from this environment. A .pth line does not bring its editable install along.
    venv.create(tmp_path / "venv")
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    zipfile.ZipFile(wheel).extractall(site)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    work = shutil.copytree(CHECKOUT / "ops" / "examples" / "quickstart", tmp_path / "work")
    (work / "workers.py").write_text("raise ImportError('a file of the user, with the name of our package')")
    command = [
        tmp_path / "venv/bin/python",
        "-P",
        "-m",
        "rewardline",
        "score",
        "groups.jsonl",
        "--config",
        "rewards.yaml",
    ]
    done = subprocess.run(command, cwd=work, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    correct = [json.loads(line)["components"]["correct"]["scores"] for line in done.stdout.splitlines()]
    assert correct == [[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 1, 0]]
