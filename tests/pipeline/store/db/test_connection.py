"""The database's real surroundings: a pooler, a proxy that goes silent, an old SQLite."""

from contextlib import closing

import psycopg
import pytest

from ops.harness.deployment import Deployment, group, rubric
from ops.harness.proxies import StickyProxy, pgbouncer
from rewardline import ConfigError
from rewardline._pipeline.store.db.connection import Database, StoreUnavailable
from rewardline._pipeline.store.db.deadlines import patience

CONFIG = {"rubrics": {"default": rubric(a={"type": "format", "pattern": "a"})}}


def test_a_run_goes_through_pgbouncer_and_leaves_its_sessions_as_they_were(postgres, new_broker, tmp_path):
    with (
        pgbouncer(postgres.new_database()) as url,
        Deployment(tmp_path, CONFIG, "", url, new_broker()) as deployment,
    ):
        deployment.start_workers("rules", "aggregator")
        client = deployment.client()
        for step in range(12):
            assert client.submit([group("a", "b")], step=step).wait(60)[0].rewards == [1, 0]
        assert client.score("p", "a").reward == 1
        for transaction in (deployment.database.read, deployment.database.write):
            with transaction() as connection:
                assert connection.exec_driver_sql("SHOW enable_seqscan").scalar() == "off"
        with psycopg.connect(url) as one, psycopg.connect(url) as other:  # both sessions at once
            for connection in (one, other):
                changed = (
                    "SELECT name FROM pg_settings WHERE source = 'session' AND name != 'client_encoding'"
                )
                assert connection.execute(changed).fetchall() == []
                assert connection.execute("SELECT * FROM pg_prepared_statements").fetchall() == []


def test_a_query_that_gets_no_answer_ends_unless_it_is_known_to_be_slow(postgres):
    with closing(Database(postgres.new_database(), silence_seconds=1.5)) as database:
        with pytest.raises(StoreUnavailable, match="no answer for"), database.write() as connection:
            connection.exec_driver_sql("SELECT pg_sleep(30)")
        with patience(60), database.read() as connection:
            assert connection.exec_driver_sql("SELECT 1 FROM pg_sleep(2)").scalar() == 1


def test_behind_a_stuck_proxy_a_wait_ends_and_workers_recover_or_stop(postgres, new_broker, tmp_path):
    with (
        closing(StickyProxy(postgres.new_database())) as proxy,
        Deployment(tmp_path, CONFIG, "", proxy.url, new_broker()) as deployment,
    ):
        _, leaver, _ = deployment.start_workers("rules", "rules", "aggregator")
        client = deployment.client()
        first = client.submit([group("a")])
        first.wait(60)
        proxy.stuck = True
        with pytest.raises(TimeoutError, match="gave up after 1 s: database"):
            client.submit([group("b")], timeout=1)
        leaver.terminate()
        assert leaver.wait(60) == 0
        proxy.stuck = False
        assert client.submit([group("a", "b")], step=1).wait(90)[0].rewards == [1, 0]


def test_an_old_sqlite_is_refused_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 31, 1))
    with pytest.raises(ConfigError, match=r"the store needs 3\.35"):
        Database(f"sqlite:///{tmp_path / 'store.db'}")
