"""Single rollouts share their commits, and survive a commit whose answer is lost. On both databases."""

import asyncio
from contextlib import contextmanager
from unittest import mock

import pytest
from sqlalchemy import Engine, event

from ops.harness.deployment import rubric
from rewardline import InputError, RewardlineError
from rewardline._pipeline.client.rollout_transport import StoreRolloutTransport
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.db.connection import StoreUnavailable
from rewardline._pipeline.store.queue import poll, singles
from rewardline._pipeline.store.queue.singles_bulk import RolloutSubmission
from tests.support.operated_store import PLAIN, OperatedStore, checked

GIVEN = rubric(n={"type": "given"})


@pytest.fixture
def store(database_url):
    store = OperatedStore(database_url)
    yield store
    store.database.close()


@contextmanager
def counted(target, name):
    seen = mock.Mock()
    event.listen(target, name, seen)
    yield seen
    event.remove(target, name, seen)


def submission(name, completion, size=1, position=None, rubric=PLAIN, **fields):
    return RolloutSubmission("run", checked(name, completion, **fields), rubric, size, position, False)


def test_a_thousand_concurrent_calls_take_few_commits_and_tasks(deploy):
    async def train(deployment):
        async with deployment.async_client() as client:
            session = client._transport.session
            with (
                mock.patch.object(session.database, "write", wraps=session.database.write) as commits,
                mock.patch.object(
                    session._dispatcher.app, "send_task", wraps=session._dispatcher.app.send_task
                ) as tasks,
            ):
                calls = (client.score("p", "c", scores={"n": n}, group=n // 8, size=8) for n in range(1000))
                return await asyncio.gather(*calls), commits.call_count, tasks.call_count

    with deploy("embedded", {"rubrics": {"default": GIVEN}}) as deployment:
        ones, commits, tasks = asyncio.run(train(deployment))
    assert [one.reward for one in ones] == list(range(1000))
    assert commits <= 50 and 0 < tasks <= 66


def test_the_statements_of_a_commit_do_not_grow_with_its_rollouts(store):
    def statements(count):
        submissions = [submission(f"é{count}-{n // 2}", "1", size=4) for n in range(count)]
        with counted(Engine, "before_execute") as seen:
            for _ in range(2):  # begins the groups, and then completes them
                places, backlog = store.do(singles.add_rollouts, submissions)
                assert [due.count for due in backlog] == [count]
            store.do(poll.rollout_results, [(place, True) for place in places])
        return seen.call_count

    statements(2)  # stores the rubric
    assert statements(4) == statements(200)
    assert store.count("batches") == store.count("groups") == 103


def test_one_commit_treats_its_rollouts_as_if_they_had_come_in_turn(store):
    ranked = Rubric(components={"a": {"type": "function", "function": "f", "scope": "group"}})
    store.do(singles.add_rollouts, [submission("ranked", "1", 2, rubric=ranked)])
    submissions = [
        *(submission("replaced", text, 2, at) for text, at in [("1", 0), ("1", 0), ("2", 0), ("3", 1)]),
        *(submission("mixed", text, 3, at) for text, at in [("4", 1), ("5", None), ("6", None)]),
        *(submission("overfull", text) for text in "78"),
        *(submission("contradicted", "9", size) for size in (2, 3)),
        submission("ranked", "2", 2, rubric=ranked),
    ]
    places, _ = store.do(singles.add_rollouts, submissions)
    assert places[0] == places[1] != places[2] and isinstance(places[-2], InputError)
    assert store.count("work WHERE blocked") == 0
    query = "SELECT name, completion FROM groups JOIN rollouts ON groups.id = group_id WHERE position >= 0"
    found = {}
    for name, completion in store.sql(f"{query} ORDER BY groups.id, position"):
        found[name] = found.get(name, "") + completion
    assert found == {"ranked": "12", "replaced": "23", "mixed": "546", "overfull": "78", "contradicted": "9"}


@pytest.mark.parametrize("committed", [True, False])
def test_a_commit_whose_answer_is_lost_stores_each_rollout_once(store, committed):
    @contextmanager
    def write_and_lose_the_answer():
        with store.database.write() as connection:
            yield connection
            if not committed:
                raise StoreUnavailable("lost before the commit")
        raise StoreUnavailable("lost after the commit")

    session = mock.Mock(setup=None)
    session.database.write = write_and_lose_the_answer
    deliver = StoreRolloutTransport(session).prepare_submit(
        [submission("g", "1", size=4), submission("g", "1", size=4)]
    )
    with pytest.raises(StoreUnavailable):
        deliver()
    store.do(singles.add_rollouts, [submission("other", "1", size=4)] * 2)  # may take the same ids
    session.database = store.database
    places = deliver()
    ours = "SELECT rollouts.id FROM rollouts JOIN groups ON groups.id = group_id WHERE name = 'g' ORDER BY 1"
    assert store.sql(ours) == [(place,) for place in places]


def test_what_has_been_pruned_says_so(store):
    with pytest.raises(InputError, match="no longer has the batch 'gone'; it has been pruned"):
        store.do(poll.is_final, "gone")
    [gone] = store.do(poll.rollout_results, [(1, False)])
    assert isinstance(gone, RewardlineError) and "pruned" in str(gone)
