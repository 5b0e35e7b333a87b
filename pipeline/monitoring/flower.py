"""Flower, set up for runs that last days on workers that come and go."""

import ast
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from typing import Any

from flower.app import Flower
from flower.command import apply_env_options, extract_settings
from flower.options import options
from flower.urls import handlers, settings
from flower.views import BaseHandler
from tornado.ioloop import PeriodicCallback
from tornado.web import url

from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.common.logs import configure_logging
from rewardline._pipeline.monitoring.flower_waiting import PagesWithPanel, WaitingView

USER = "rewardline"
PASSWORD_VARIABLE = "REWARDLINE_FLOWER_PASSWORD"
TIDY_EVERY_SECONDS = 5
# Flower's own FLOWER_* variables override these.
DEFAULTS = {
    # Not `exception`: Flower puts that column into the page unescaped, and it quotes endpoints.
    "tasks_columns": "name,state,result,retries,received,runtime,uuid,worker",
    "max_tasks": 10_000,
    "purge_offline_workers": 120,
    # A task carries no work, so revoking one cancels nothing, and a thread pool cannot be resized.
    "read_only": True,
}
_RETRY_REASON = re.compile(r"""NoEndpoint\((['"])(.*)\1\)""")


def serve_flower(broker_url: str, queues: Sequence[str], host: str, port: int) -> None:
    """Until SIGTERM or Ctrl-C."""
    _configure(host, port)
    dispatcher = Dispatcher(broker_url)
    dispatcher.check()
    dispatcher.close()
    dispatcher.app.conf.broker_url = dispatcher.app.conf.broker_write_url
    # Flower lists the queues of the workers that were there when it started. One with no worker matters most.
    BaseHandler.get_active_queue_names = lambda _: list(queues)
    handlers.insert(0, url("/waiting", WaitingView, name="waiting"))
    pages = PagesWithPanel(settings["template_path"])
    flower = Flower(capp=dispatcher.app, options=options, template_loader=pages, **settings)
    try:
        flower.start_http_server()
    except OSError as error:
        raise RewardlineError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    for tidy in (mark_lost_tasks, forget_gone_workers):
        PeriodicCallback(partial(tidy, flower), TIDY_EVERY_SECONDS * 1000).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        flower.start()
    flower.stop()


def _configure(host: str, port: int) -> None:
    for name, value in (DEFAULTS | {"format_task": with_outcome}).items():
        setattr(options, name, value)
    apply_env_options()
    options.address, options.port = host, port
    if password := os.environ.get(PASSWORD_VARIABLE):
        if not password.isascii():
            raise ConfigError(f"{PASSWORD_VARIABLE}: Flower takes only ASCII characters")
        options.basic_auth = [f"{USER}:{password}"]
    if not (options.basic_auth or options.auth or _is_loopback(host)):
        raise ConfigError(f"set {PASSWORD_VARIABLE}, since other machines can reach {host}")
    extract_settings()
    configure_logging()
    # They warn of each refused request, and of starting before any worker has.
    for name in ("tornado.access", "flower.inspector"):
        logging.getLogger(name).setLevel(logging.ERROR)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def with_outcome(task: Any) -> Any:
    """One column says what a task did, why it waits, or else what it was sent for."""
    if task.exception and not task.result:
        reason = _RETRY_REASON.search(task.exception)
        task.result = reason[2] if reason else task.exception
    else:
        task.result = _in_short(task.result or task.kwargs)
    return task


def _in_short(written: str | None) -> str | None:
    """Flower cuts the column at about 50 characters, which in a dict's repr is before the counts."""
    try:
        fields = dict(ast.literal_eval(written or ""))
    except (ValueError, TypeError, SyntaxError):
        return written
    run, step, component = (fields.pop(key, None) for key in ("run", "step", "component"))
    if run is None:
        return str(fields.get("error") or fields.get("trouble") or "nothing was due")
    last_step = fields.pop("last_step", step)
    steps = f"step {step}" if last_step == step else f"steps {step} to {last_step}"
    counts = ", ".join(f"{what.replace('_', ' ')} {count}" for what, count in fields.items() if count)
    return " · ".join(filter(None, [counts, run, steps, component]))


def mark_lost_tasks(flower: Any) -> None:
    """A killed worker tells of no end. If it was only slow, Celery lets the real end replace this one."""
    state = flower.events.state
    for task in list(state.tasks.values()):
        if task.state in ("RECEIVED", "STARTED") and task.worker and not task.worker.alive:
            task.state, task.exception = "LOST", "its worker has gone; others take over its work"
            state.search_engine.upsert(task)


def forget_gone_workers(flower: Any) -> None:
    """Flower only hides them, and each restart of a worker brings a new name."""
    flower.purge_offline_worker_metrics()
    state, long_ago = flower.events.state, time.time() - flower.options.purge_offline_workers
    for name in {*state.counter, *flower.workers}:
        worker = state.workers.get(name)
        if worker is None or (not worker.alive and getattr(worker, "timestamp", 0) < long_ago):
            for known in (state.workers, state.counter, state.tasks_by_worker, flower.workers):
                known.pop(name, None)


if __name__ == "__main__":
    # The broker comes from the environment, which keeps its password out of `ps`.
    serve_flower(os.environ["REWARDLINE_BROKER_URL"], sys.argv[2:], "127.0.0.1", int(sys.argv[1]))
