import subprocess
import sys
from pathlib import Path

import pytest

# A machine with a GPU may have torch and transformers, and none of our other dependencies.
WITHOUT_THE_STACK = """
import runpy, sys
sys.modules.update(dict.fromkeys(["celery", "kombu", "redis", "sqlalchemy", "alembic", "pydantic"]))
sys.argv[1:] = ["--tiny", "--eager", "--groups", "2"]
runpy.run_module("ops.benchmarks.gpu_engine", run_name="__main__")
"""


@pytest.mark.thorough
def test_the_gpu_check_passes_at_toy_sizes_with_only_torch_and_transformers():
    command = [sys.executable, "-c", WITHOUT_THE_STACK]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok: tiny; 75 and 15: the error against float32" in done.stdout and "FAILED" not in done.stdout
