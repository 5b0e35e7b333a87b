import re
import time
from types import SimpleNamespace

import httpx
import pytest
from click.testing import CliRunner
from flower.app import Flower

from ops.harness.deployment import COMMAND, group, rubric
from ops.harness.servers import eventually, free_port, listens
from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.monitoring.flower import forget_gone_workers, mark_lost_tasks, options, with_outcome
from rewardline._pipeline.monitoring.flower_waiting import waiting_table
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
        ("{'run': 'exp', 'step': 1, 'last_step': 3, 'groups': 9}", None, "groups 9 · exp · steps 1 to 3"),
        ("{'scored': 0}", None, "nothing was due"),
        ("{'scored': 0, 'trouble': 'main is down'}", None, "main is down"),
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


def test_a_dead_workers_tasks_are_lost_unless_it_tells_of_their_end():
    app = Flower(options=options, io_loop=SimpleNamespace(set_default_executor=lambda _: None))
    state = app.events.state

    def tell(what, worker, task, age):
        times = dict.fromkeys(["timestamp", "local_received"], time.time() - age)
        state.event({"type": f"task-{what}", "hostname": worker, "uuid": task, "clock": 1, **times})

    tell("started", "alive", "busy", 0)
    for what in ("received", "started", "succeeded"):
        tell(what, "dead", what, 600)
    mark_lost_tasks(app)
    states = {name: task.state for name, task in state.tasks.items()}
    assert states == {"busy": "STARTED", "received": "LOST", "started": "LOST", "succeeded": "SUCCESS"}
    tell("succeeded", "dead", "started", 0)
    assert state.tasks["started"].state == "SUCCESS"


def test_every_page_says_what_waits_and_why(deploy):
    endpoints = {"dead": {"url": f"http://127.0.0.1:{free_port()}/v1", "model": "judge"}}
    judge = {"type": "judge", "endpoints": ["dead"], "prompt": "{{ completion }}"}
    config = {"endpoints": endpoints, "rubrics": {"default": rubric(q=judge, right={"type": "math"})}}
    port = free_port()
    with deploy("redis", config, REWARDLINE_FLOWER_PASSWORD="secret") as deployment:
        deployment.spawn([*COMMAND, "flower", "--config=rewards.yaml", f"--port={port}"])
        deployment.start_workers("judge")
        deployment.client("<b>exp").submit([group("1", "2", "3") | {"reference": "1"}])
        eventually(lambda: listens(port))
        assert httpx.get(f"http://127.0.0.1:{port}/waiting").status_code == 401
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("rewardline", "secret")) as browser:
            assert all('"/waiting"' in browser.get(page).text for page in ("/", "/tasks", "/broker"))
            why = r"<td>judge<td colspan[^>]*>[^<]*dead"
            table = eventually(lambda: re.search(why, browser.get("/waiting").text)).string
    assert re.search(r"<td>rules<td>&lt;b&gt;exp<td>right\s+<td>3<td>0<td>0<td>0", table)
    assert re.search(r"<td>rules<td colspan[^>]*>no worker serves this queue", table)
    counts = re.search(r"<td>judge<td>&lt;b&gt;exp<td>q\s+<td>(\d)<td>(\d)<td>(\d)", table).groups()
    assert sum(map(int, counts)) == 3


def test_without_a_store_the_panel_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("REWARDLINE_DATABASE_URL", f"sqlite:///{tmp_path}/none.db")
    assert b"What waits is unknown: there is no store at" in waiting_table()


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
