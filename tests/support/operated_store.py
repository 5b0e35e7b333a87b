"""A store that a test takes through its states step by step, and the operator's commands on it."""

import uuid

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.types import Failure
from rewardline._pipeline.scoring.conditions import stopped_by_gate
from rewardline._pipeline.scoring.groups import CheckedGroup
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import migrate
from rewardline._pipeline.store.db.tables import metadata
from rewardline._pipeline.store.queue import leases, poll, singles
from rewardline._pipeline.store.queue.submit import Submission, add_part, resume
from rewardline._pipeline.store.rows.rollouts import load_groups, load_rollouts
from rewardline._pipeline.store.rows.rubrics import load_rubric
from rewardline._pipeline.store.rows.scores import load_scores, score_row
from rewardline._workers.runtime.aggregator import Aggregator

FUNCTION = {"type": "function", "function": "f"}
PLAIN = Rubric(components={"a": FUNCTION}, advantage={"estimator": "gdpo"})


def as_written(component, completion):
    """A completion is its score, or the kind of its failure."""
    return float(completion) if completion.isdigit() else Failure(completion, "as written")


def checked(name, *completions, **fields):
    return CheckedGroup(id=name, prompt=fields.pop("prompt", "p"), completions=list(completions), **fields)


def samples(page):
    """A metrics page by name and label values, in the order of the labels' names."""
    found = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    return {
        (each.name.removeprefix("rewardline_"), *map(each.labels.get, sorted(each.labels))): each.value
        for each in found
    }


class OperatedStore:
    def __init__(self, url):
        self.url, self.database = url, Database(url)
        migrate(self.database)

    def command(self, command, *arguments):
        environment = {"REWARDLINE_DATABASE_URL": self.url}
        return CliRunner().invoke(command, arguments, env=environment, catch_exceptions=False)

    def do(self, action, *arguments):
        with self.database.write() as connection:
            return action(connection, *arguments)

    def sql(self, query):
        with self.database.write() as connection:
            result = connection.execute(text(query))
            return [tuple(row) for row in result] if result.returns_rows else None

    def count(self, rows):
        return self.sql(f"SELECT count(*) FROM {rows}")[0][0]

    def submit(self, *groups, run="run", rubric=PLAIN, size=None):
        """With a `size` above that of `groups`, more parts are awaited."""
        batch = Submission(uuid.uuid4().hex, run, uuid.uuid4().hex, size or len(groups))
        self.do(resume, batch, True)
        self.do(add_part, batch, 0, groups, {"default": rubric})
        return batch

    def scored(self, *groups, **options):
        batch = self.submit(*groups, **options)
        self.work()
        return batch.id

    def add_single(self, single, size, run="run"):
        self.do(singles.add_rollouts, [singles.RolloutSubmission(run, single, PLAIN, size, None, False)])

    def collect(self, *names, run="run"):
        return self.do(singles.collect, run, "train", 0, names)[0]

    def work(self, score=as_written):
        """Do all that is due, as workers would. Returns what `score` was asked."""
        asked = []
        while lanes := self.do(leases.due_lanes, "rules"):
            asked += self.do(self._score_lane, lanes[0], score)
        self.aggregate()
        return asked

    def _score_lane(self, connection, lane, score):
        rubric, asked, settled = load_rubric(connection, lane.rubric_hash), [], []
        for lease in leases.claim(connection, lane, "test", 10_000):
            one, rows = load_rollouts(connection, [lease.rollout_id] if lease.rollout_id else []), []
            for rollout in one.values() or load_groups(connection, [lease.group_id])[lease.group_id]:
                known = load_scores(connection, [rollout.id])[rollout.id]
                if not (stopped := stopped_by_gate(rubric, lane.component, rollout, known)):
                    asked.append((lane.component, rollout.completion))
                value = stopped.score if stopped else score(*asked[-1])
                names = rubric.components[lane.component].weights(lane.component)
                rows += [score_row(rollout.id, name, value) for name in names]
            settled.append((lease, rows))
        leases.settle(connection, "test", settled)
        return asked

    def aggregate(self):
        aggregator = Aggregator(self.database)
        while aggregator.run_task(lambda: None).result["groups"]:
            pass
        self.do(aggregator.heartbeat)

    def results(self, batch_id):
        assert self.do(poll.is_final, batch_id)
        return self.do(poll.group_results, self.do(poll.done_members, batch_id))

    def shown(self, columns="group_id, position, reward, advantage", run="run"):
        order = "ORDER BY step, group_id, position"
        return self.sql(f"SELECT {columns} FROM rollout_rewards WHERE run = '{run}' {order}")


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def migrated_store(request, tmp_path_factory):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path_factory.mktemp('store') / 'store.db'}"
    else:
        url = request.getfixturevalue("postgres").new_database()
    store = OperatedStore(url)
    yield store
    store.database.close()


@pytest.fixture
def store(migrated_store):
    """Emptied, which costs far less than a new database."""
    with migrated_store.database.write() as connection:
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
    return migrated_store
