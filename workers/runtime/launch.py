"""The process of a worker of any kind. `rewardline worker`, `check` and the supervisor start it."""

import argparse
import json
import logging
import os
import secrets
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.logs import configure_logging, logs_json
from rewardline._pipeline.common.settings import Settings
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE, kind_of
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.embedded.home import READY, Home
from rewardline._pipeline.embedded.roster import StackPlace, write_whole
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import open_store
from rewardline._workers.runtime.aggregator import Aggregator
from rewardline._workers.runtime.celery_worker import DRAIN_SECONDS, CeleryWorker, TaskHandler
from rewardline._workers.runtime.interface import Backend, WorkerBroken
from rewardline._workers.runtime.loop import ScoringLoop
from rewardline._workers.runtime.reloader import Reloader, tidy_after_restart

log = logging.getLogger("rewardline")


def launch() -> NoReturn:
    parser = argparse.ArgumentParser()
    parser.add_argument("queue")
    parser.add_argument("--config")
    parser.add_argument("--snapshot", type=Path, help="read in place of --config")
    parser.add_argument("--status", type=Path, help="where to write that it is ready, or why not")
    parser.add_argument(
        "--drain", type=float, default=DRAIN_SECONDS, help="seconds to finish work after SIGTERM"
    )
    parser.add_argument(
        "--trial", action="store_true", help="try everything once, and write JSON to --status"
    )
    parser.add_argument("--events", action="store_true", help="tell Flower of tasks from the start")
    parser.add_argument("--rehearse", action="store_true", help="only load everything, for `reload`")
    parser.add_argument("--place", nargs=2, help="in a home's stack: its id and its inbox")
    options = parser.parse_args()
    # Also the holder of its leases, so no two processes may share it, even after a restart.
    name = f"{options.queue}-{os.getpid()}-{secrets.token_hex(3)}@{socket.gethostname()}"

    def report(status: str) -> None:
        if options.status:
            write_whole(options.status, status)

    threading.excepthook = _thread_died
    code, structured = 0, False
    try:
        configure_logging(worker=name, queue=options.queue)
        structured = logs_json()
        saved = options.snapshot and json.loads(options.snapshot.read_bytes())
        config = Config.from_snapshot(saved) if saved else load_config(options.config)
        if saved and options.config:
            tidy_after_restart(options.snapshot)
        if options.trial:
            report(json.dumps(make_backend(options.queue, config, None).check()))
        elif options.rehearse:
            make_backend(options.queue, config, None).close()
            report(READY)
        else:
            _serve(name, config, options, lambda: report(READY))
    except RewardlineError as error:
        if structured:
            log.error("%s", error)
        else:
            print(f"error: {error}", file=sys.stderr)
        report(str(error))
        code = 2
    except KeyboardInterrupt:
        code = 130
    except WorkerBroken as error:
        log.error("the worker cannot go on, and leaves its work to others: %s", error)
        code = 1
    except Exception:
        log.exception("the worker crashed")
        code = 1
    _exit(code)


def _thread_died(death: threading.ExceptHookArgs) -> None:
    """Without that thread the worker would hold its leases, and never finish them."""
    log.error("the worker crashed", exc_info=death.exc_value)
    _exit(1)


def _exit(code: int) -> NoReturn:
    # A forward pass or a call still under way must not hold up the exit.
    logging.shutdown()
    sys.stdout.flush()
    os._exit(code)


def _serve(name: str, config: Config, options: argparse.Namespace, on_ready: Callable[[], None]) -> None:
    settings, queue = Settings.from_environment(), options.queue
    database = open_store(settings.database_url)
    place = StackPlace(*options.place) if options.place else None
    inbox, roster = place.inbox if place else queue, Home(settings.home).roster

    def inboxes(of: str) -> Iterable[str]:
        return {*roster.inboxes(of), *([inbox] if of == queue else [])}

    dispatcher = Dispatcher(settings.broker_url or "", inboxes)
    dispatcher.check()
    role: TaskHandler
    reloader = None
    if queue == AGGREGATOR_QUEUE:
        role = Aggregator(database)
    else:
        role = ScoringLoop(
            queue, name, config, make_backend(queue, config, database), database, dispatcher, place
        )
        reloader = None if place else Reloader(name, queue, config, options.config, database)
    CeleryWorker(name, queue, inbox, role, database, dispatcher, reloader).run(
        options.drain, options.events, on_ready
    )
    if reloader:
        reloader.restart_if_asked()


def make_backend(queue: str, config: Config, database: Database | None) -> Backend:
    """`check` has no database. Each kind imports only its own libraries, which shortens a cold start."""
    kind = kind_of(queue)
    try:
        backend: Backend = import_module(kind.backend).make_backend(queue, config, database)
    except ModuleNotFoundError as error:
        if not kind.extra:
            raise
        problem = f"needs {error.name}; install rewardline's `{kind.extra}` extra"
        raise config.error(["models", queue.partition(".")[2]], problem) from None
    return backend
