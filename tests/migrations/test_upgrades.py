"""`written_by/` holds every row that a release of each schema left: one final batch, and one open."""

import json
from pathlib import Path

import pytest
from sqlalchemy import MetaData, inspect, text

from ops.harness.deployment import rubric
from ops.harness.scripted_endpoint import scripted_endpoint
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.db.migrate import migrate

STORES = sorted(Path(__file__).with_name("written_by").glob("*.json"))
QUALITY = {"type": "judge", "endpoints": ["judge"], "prompt": "{{ completion }}", "scale": [0, 10]}


def restore(database, file):
    migrate(database, to=file.stem)
    stored, old = json.loads(file.read_text()), MetaData()
    with database.write() as connection:
        old.reflect(connection)
        for table in (table for table in old.sorted_tables if table.name in stored):
            for row in stored[table.name]:
                connection.execute(table.insert(), {key: row[key] for key in row if row[key] is not None})
            if not database.file and table.autoincrement_column is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', 'id')"
                connection.execute(text(f"SELECT setval({sequence}, max(id)) FROM {table.name}"))
    return stored


def shape(database):
    with database.read() as connection:
        schema = inspect(connection)
        parts = ("columns", "pk_constraint", "foreign_keys", "unique_constraints", "indexes")
        tables = {part: sorted(getattr(schema, f"get_multi_{part}")().items()) for part in parts}
        views = {name: schema.get_view_definition(name) for name in schema.get_view_names()}
    return json.dumps([tables, views], default=str, sort_keys=True)


@pytest.mark.parametrize("where", ["redis", "production"])
@pytest.mark.parametrize("file", STORES, ids=lambda file: file.stem)
def test_an_old_store_opens_whole_and_its_open_batch_finishes(deploy, file, where):
    with scripted_endpoint() as judge:
        config = {
            "endpoints": {"judge": {"url": judge.url, "model": "scripted"}},
            "rubrics": {"default": rubric(quality=QUALITY)},
        }
        with deploy(where, config) as old, deploy(where, config) as fresh:
            stored = restore(old.database, file)
            assert old.call("migrate").returncode == fresh.call("migrate").returncode == 0
            assert shape(old.database) == shape(fresh.database)
            for table, rows in stored.items():
                assert old.sql(f"SELECT count(*) FROM {table}") == [(len(rows),)]

            final, unfinished = (old.client().batch(batch["id"]) for batch in stored["batches"])
            [result] = final.poll()
            assert (result.rewards, result.mask) == ([1.7, 0, None], [1, 1, 0])
            assert result.components["quality"].errors[2].startswith("unreadable")
            assert old.sql("SELECT detail FROM component_scores WHERE score = 0.7") == [("Score: 7",)]

            old.start_workers("rules", "judge", "aggregator")
            assert unfinished.wait()[0].rewards == [1.7, 0]
        assert judge.calls == []  # the old verdict still serves


@pytest.mark.parametrize("file", STORES, ids=lambda file: file.stem)
def test_a_stored_rubric_keeps_its_form_and_its_hash(file):
    for stored in json.loads(file.read_text())["rubrics"]:
        rubric = Rubric.model_validate(stored["spec"])
        assert (rubric.model_dump(mode="json"), rubric.hash) == (stored["spec"], stored["hash"])
