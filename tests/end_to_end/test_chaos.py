"""The long form is `python -m ops.benchmarks.chaos`."""

import pytest

from ops.harness.chaos.faults import rounds
from ops.harness.chaos.stage import stage
from ops.harness.chaos.storm import storm
from ops.harness.deployment import Deployment, group, rubric
from ops.harness.disk import small_disk


def test_a_run_through_every_fault_equals_a_calm_run():
    with stage() as running:
        assert len(list(rounds(running, seed=1, together=True))) == 3
        assert running.compare_with_a_calm_run() > 0


@pytest.mark.thorough
def test_a_run_through_a_storm_of_kills_equals_a_calm_run():
    with stage() as running:
        assert storm(running, seed=1, kills=10)["kills"] >= 10
        assert running.compare_with_a_calm_run() > 0


def test_the_embedded_stack_waits_out_a_full_disk(caplog):
    config = {
        "functions": {"slow": "functions.py:slow"},
        "rubrics": {"default": rubric(n={"type": "function", "function": "slow"})},
    }
    functions = "import time\ndef slow(completion):\n    time.sleep(0.02)\n    return int(completion)"
    groups = [group(*map(str, range(100)))]
    with small_disk(32) as disk:
        if not disk:
            pytest.skip("needs the right to mount a small file system")
        with Deployment(disk.path, config, functions) as deployment:
            client = deployment.client()
            accepted = client.submit(groups, step=0)
            disk.fill()
            with pytest.raises(TimeoutError):
                client.submit(groups * 20, step=1, timeout=3)
            assert "disk is full" in caplog.text
            disk.free()
            assert accepted.wait()[0].rewards == list(range(100))
            assert client.submit([group("7")], step=2).wait()[0].rewards == [7]
