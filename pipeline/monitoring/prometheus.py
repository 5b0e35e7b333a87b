"""Prometheus metrics, read from SQL at each scrape, so that one target covers the whole fleet."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from sqlalchemy import Connection

from rewardline._pipeline.common import counters
from rewardline._pipeline.common.errors import ConfigError, RewardlineError
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE
from rewardline._pipeline.rollouts.types import FailureKind
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import refuse_newer, stated_revision
from rewardline._pipeline.store.fleet.counters import read_counters
from rewardline._pipeline.store.fleet.heartbeats import live_workers
from rewardline._pipeline.store.queries import status
from rewardline._pipeline.store.queue.aggregate import ready_backlog

log = logging.getLogger("rewardline")

PREFIX = "rewardline_"
STATES = ("due", "running", "postponed", "blocked")

Series = Iterable[tuple[Sequence[str], float]]


class StoreCollector(Collector):
    """The store is opened at a scrape, so the exporter may start before its database."""

    def __init__(self, open_database: Callable[[], Database]) -> None:
        self._open_database = open_database
        self._database: Database | None = None
        self._opening = threading.Lock()
        self.trouble: str | None = None

    def collect(self) -> list[Metric]:
        found, trouble = [], None
        try:
            with self._opening:
                database = self._database = self._database or self._open_database()
            with database.read() as connection:
                refuse_newer(database, stated_revision(connection))
                counted = _with_zeros(read_counters(connection), live_workers(connection))
                found = [*_work(connection), *_spending(connection), *_counted(counted)]
        except ConfigError:
            raise
        except RewardlineError as error:
            trouble = str(error)
        if trouble != self.trouble:
            log.log(
                logging.WARNING if trouble else logging.INFO, "%s", trouble or "the database answers again"
            )
        self.trouble = trouble
        return [
            _gauge("database_up", "1 if this scrape could read the store.", [], [((), not trouble)]),
            *found,
        ]


def _gauge(name: str, meaning: str, labels: Sequence[str], series: Series) -> Metric:
    return _filled(GaugeMetricFamily(PREFIX + name, meaning, labels=labels), series)


def _counter(name: str, meaning: str, labels: Sequence[str], series: Series) -> Metric:
    return _filled(CounterMetricFamily(PREFIX + name, meaning, labels=labels), series)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, series: Series) -> Metric:
    for labels, value in series:
        family.add_metric(labels, float(value))
    return family


def _work(connection: Connection) -> Iterator[Metric]:
    labels = ("queue", "run", "component")
    lanes = {tuple(row[key] for key in labels): row for row in status.backlog(connection, None)}
    pending = [((*lane, state), row[state]) for lane, row in lanes.items() for state in STATES]
    yield _gauge("backlog", "Scores pending.", [*labels, "state"], pending)
    ages = [(lane, row["oldest_seconds"]) for lane, row in lanes.items()]
    yield _gauge("oldest_work_seconds", "The age of the oldest pending score.", labels, ages)
    ready = sum(each.count for each in ready_backlog(connection))
    yield _gauge("groups_ready", "Scored groups that wait for an aggregator.", [], [((), ready)])
    still_open = [((run,), count) for run, count in status.open_batches(connection).items()]
    yield _gauge("open_batches", "Batches that are not final.", ["run"], still_open)

    workers = live_workers(connection)
    alive = Counter(worker["queue"] for worker in workers)
    troubled = Counter(worker["queue"] for worker in workers if worker["trouble"])
    # A queue that is needed and has no worker is a 0, which an alert can see.
    queues = sorted({AGGREGATOR_QUEUE, *alive, *(row["queue"] for row in lanes.values())})
    yield _gauge("workers", "Live workers.", ["queue"], [((queue,), alive[queue]) for queue in queues])
    postponing = [((queue,), troubled[queue]) for queue in queues]
    yield _gauge("troubled_workers", "Live workers that have had to postpone work.", ["queue"], postponing)


def _spending(connection: Connection) -> Iterator[Metric]:
    runs = status.spending(connection)
    for unit in ("tokens", "cost"):
        spent = [((run.name,), getattr(run, unit)) for run in runs]
        yield _counter(f"run_{unit}", f"What a run has spent on judges, as {unit}.", ["run"], spent)
        limits = [((run.name,), limit) for run in runs if (limit := getattr(run, f"budget_{unit}"))]
        yield _gauge(f"run_budget_{unit}", f"What a run may spend on judges, as {unit}.", ["run"], limits)


def _with_zeros(
    stored: Mapping[counters.SeriesKey, float], workers: Sequence[Mapping[str, Any]]
) -> dict[counters.SeriesKey, float]:
    """`rate` misses whatever a series holds when it first appears, so troubles are shown from 0."""
    troubles = {counters.SCORES.name: get_args(FailureKind), counters.JUDGE_CALLS.name: ("429",)}
    keys: list[counters.SeriesKey] = [
        (counters.LEASES_EXPIRED.name, (worker["queue"],)) for worker in workers
    ]
    keys += [(name, (labels[0], each)) for name, labels in stored for each in troubles.get(name, ())]
    return {**dict.fromkeys(keys, 0.0), **stored}


def _counted(stored: Mapping[counters.SeriesKey, float]) -> Iterator[Metric]:
    by_name: dict[str, dict[tuple[str, ...], float]] = defaultdict(dict)
    for (name, labels), value in sorted(stored.items()):
        by_name[name][labels] = value
    for each in counters.CATALOGUE:
        if isinstance(each, counters.Counter):
            yield _counter(each.name, each.meaning, each.labels, by_name[each.name].items())
            continue
        family = HistogramMetricFamily(PREFIX + each.name, each.meaning, labels=each.labels)
        buckets, sums = by_name[f"{each.name}_bucket"], by_name[f"{each.name}_sum"]
        # Not from the sums: one that is still 0 has no row.
        for labels in dict.fromkeys(key[:-1] for key in buckets):
            counts = accumulate(buckets.get((*labels, str(bound)), 0) for bound in counters.BUCKETS)
            bounds = map(floatToGoString, counters.BUCKETS)
            family.add_metric(labels, list(zip(bounds, counts, strict=True)), sums.get(labels, 0))
        yield family
