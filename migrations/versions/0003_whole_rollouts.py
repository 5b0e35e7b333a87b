"""A view of each rollout as it was submitted, tool results included."""

from importlib import import_module

from alembic import op

revision = "0003"
down_revision = "0002"

first = import_module("rewardline_migrations.versions.0001_first_schema")


def upgrade() -> None:
    as_json = "{}" if op.get_bind().dialect.name == "sqlite" else "CAST({} AS jsonb)"
    sources = {
        "prompt_messages": "g.prompt_messages",
        "completion_messages": "r.completion_messages",
        "reference_json": "CASE WHEN g.reference_is_json THEN g.reference END",
        "extra": "r.extra",
    }
    columns = ", ".join(f"{as_json.format(source)} AS {name}" for name, source in sources.items())
    metadata = as_json.format("g.metadata")
    op.execute(first.VIEW.format(name="rollout_inputs", metadata=metadata, columns=columns, scores=""))
