import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from flower.app import Flower

from pipeline.errors import RewardlineError
from pipeline.stack.flower import forget_gone_workers, options, with_outcome
from rewardline.cli._flower import flower
from tests.support.shared import CHECKOUT

SENT = "{'run': 'exp', 'step': 0, 'component': 'quality', 'rollouts': 64}"
DONE = "{'run': 'exp', 'step': 1, 'component': 'quality', 'scored': 3, 'not_applicable': 1}"
RETRY = """Retry(Retry(...), NoEndpoint("main isn't up (503)"), 2.0)"""


@pytest.mark.parametrize(
    ("result", "exception", "shown"),
    [
        (None, None, "rollouts 64 · exp · step 0 · quality"),
        (None, RETRY, "main isn't up (503)"),
        (None, "KeyError('x')", "KeyError('x')"),
        (DONE, RETRY, "scored 3, not applicable 1 · exp · step 1 · quality"),
        ("{'run': 'exp', 'step': 1, 'groups': 2, 'final_batches': 0}", None, "groups 2 · exp · step 1"),
        ("{'scored': 0}", None, "nothing was due"),
        ("{'error': 'database: down'}", None, "database: down"),
        ("{'run': 'cut sho...", None, "{'run': 'cut sho..."),
    ],
)
def test_the_result_column_says_what_a_task_did_or_why_it_waits(result, exception, shown):
    assert with_outcome(SimpleNamespace(kwargs=SENT, result=result, exception=exception)).result == shown


def test_workers_that_are_long_gone_are_forgotten(monkeypatch):
    monkeypatch.setattr(options.mockable(), "purge_offline_workers", 120)
    app = Flower(options=options, io_loop=SimpleNamespace(set_default_executor=lambda _: None))
    state = app.events.state
    for name, age in {"alive": 0, "just killed": 30, "long gone": 600}.items():
        when = time.time() - age
        state.event({"type": "worker-heartbeat", "hostname": name, "timestamp": when, "local_received": when})
        app.workers[name] = {"stats": {}}
    forget_gone_workers(app)
    assert set(state.workers) == set(state.counter) == set(app.workers) == {"alive", "just killed"}


@pytest.mark.parametrize(
    ("variables", "host", "message"),
    [
        ({"REWARDLINE_BROKER_URL": ""}, "127.0.0.1", "Flower needs Redis"),
        ({}, "0.0.0.0", "set REWARDLINE_FLOWER_PASSWORD"),
        ({"REWARDLINE_FLOWER_PASSWORD": "clé"}, "127.0.0.1", "only ASCII"),
    ],
)
def test_flower_says_why_it_will_not_start(tmp_path, variables, host, message):
    absent = {"REWARDLINE_HOME": str(tmp_path), "REWARDLINE_BROKER_URL": f"redis+socket://{tmp_path}/none"}
    arguments = ["--config", str(CHECKOUT / "ops/examples/quickstart/rewards.yaml"), "--host", host]
    with pytest.raises(RewardlineError, match=message):
        CliRunner().invoke(flower, arguments, env=absent | variables, catch_exceptions=False)
