import threading
import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from rewardline import RewardlineError
from rewardline._pipeline.store.db.connection import Database
from rewardline._pipeline.store.db.migrate import REVISION, VERSION_TABLE, migrate, open_store, revision
from rewardline._pipeline.store.db.tables import metadata

SHARED = "run split step group_id position prompt_id batch_id rubric metadata"


def test_migrations_build_the_tables_and_the_documented_views(database_url):
    migrate(Database(database_url))
    database = open_store(database_url)
    assert revision(database) == REVISION
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        keys = [key for table in metadata.tables.values() for key in table.foreign_keys]
        absent = [("add_fk", key.constraint) for key in keys if key.info and not database.file]
        found = compare_metadata(context, metadata)
        assert sorted((kind, each.name) for kind, each in found) == sorted(
            (kind, each.name) for kind, each in absent
        )
        columns = {
            view: " ".join(connection.execute(text(f"SELECT * FROM {view}")).keys())
            for view in ("rollout_rewards", "component_scores", "rollout_inputs")
        }
    assert columns == {
        "rollout_rewards": f"{SHARED} prompt completion reference length reward advantage mask mark",
        "component_scores": f"{SHARED} component score advantage error_kind error detail fingerprint "
        "tokens cost latency wait_seconds work_seconds",
        "rollout_inputs": f"{SHARED} prompt_messages completion_messages reference_json extra",
    }


def test_a_newer_store_is_left_alone(database_url):
    database = Database(database_url)
    migrate(database)
    with database.write() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    for opening in (lambda: open_store(database_url), lambda: migrate(database)):
        with pytest.raises(RewardlineError, match="upgrade rewardline"):
            opening()


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, but somebody's notes" * 10)
    with pytest.raises(RewardlineError, match=r"notes\.db: file is not a database"):
        open_store(f"sqlite:///{tmp_path / 'notes.db'}")


def test_a_password_stays_out_of_errors(postgres):
    with pytest.raises(RewardlineError, match="does not exist") as raised:
        open_store(postgres.url.replace("postgres@", "postgres:secret@") + "/absent")
    assert "secret" not in str(raised.value)


def test_sqlite_is_not_upgraded_under_an_older_releases_live_workers(tmp_path):
    database, stop = Database(url := f"sqlite:///{tmp_path / 'store.db'}"), threading.Event()
    migrate(database, to="0002")

    def beat():
        with database.write() as connection:
            beating = "REPLACE INTO workers (name, queue, seen_at) VALUES ('old', 'rules', :now)"
            connection.execute(text(beating), {"now": time.time()})

    def keep_beating():
        while not stop.wait(0.2):
            beat()

    beat()
    threading.Thread(target=keep_beating, daemon=True).start()
    with pytest.raises(RewardlineError, match="workers of an older rewardline"):
        open_store(url)
    stop.set()
    assert revision(database) == "0002" and revision(open_store(url)) == REVISION
