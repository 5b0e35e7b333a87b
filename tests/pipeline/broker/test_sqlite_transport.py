import threading
from contextlib import suppress

from kombu import Connection

from rewardline._pipeline.broker import sqlite_transport
from rewardline._pipeline.broker.dispatch import Dispatcher
from rewardline._pipeline.broker.sqlite_transport import TRANSPORT, create_broker
from rewardline._pipeline.rollouts.types import Backlog


def send(dispatcher, queue, *steps):
    dispatcher.send([Backlog(queue, "run", step, "correct", 1) for step in steps])


def steps_received(url, queue, count):
    steps = []
    with Connection(url, transport=TRANSPORT) as connection:
        connection.default_channel.basic_consume(
            queue, True, lambda message: steps.append(message.decode()[1]["step"]), "tag"
        )
        while len(steps) < count:
            with suppress(TimeoutError):
                connection.drain_events()
    return steps


def test_tasks_wait_in_order_for_the_consumer_of_their_queue(tmp_path):
    dispatcher = Dispatcher(url := create_broker(tmp_path / "a folder's broker.db"))
    send(dispatcher, "judge", 9)
    send(dispatcher, "rules", 1, 2, 3)
    assert steps_received(url, "rules", 3) == [1, 2, 3]
    assert dispatcher.is_empty("rules") and not dispatcher.is_empty("judge")


def test_a_task_wakes_a_consumer_that_would_not_look_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_transport, "IDLE_SECONDS", None)
    url = create_broker(tmp_path / "broker.db")
    threading.Timer(0.2, send, [Dispatcher(url), "gpu.org/model", 4]).start()
    assert steps_received(url, "gpu.org/model", 1) == [4]


def test_a_sender_outlives_the_file(tmp_path):
    dispatcher = Dispatcher(create_broker(tmp_path / "broker.db"))
    send(dispatcher, "rules", 1)
    url = create_broker(tmp_path / "broker.db")
    send(dispatcher, "rules", 2)
    assert steps_received(url, "rules", 1) == [2]
