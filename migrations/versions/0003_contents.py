"""Large values stored once, and a view of each rollout as it was submitted. Old rows keep their values."""

from importlib import import_module

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

first = import_module("rewardline_migrations.versions.0001_first_schema")

SHARED_FIELDS = ("prompt", "prompt_messages", "reference", "metadata")


def upgrade() -> None:
    op.create_table(
        "contents",
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("hash", name="pk_contents"),
    )
    op.add_column("groups", sa.Column("rollout_bytes", sa.BigInteger(), server_default="0", nullable=False))
    for column in (f"{field}_hash" for field in SHARED_FIELDS):
        # Alembic would add the key in a second statement, which SQLite lacks.
        op.execute(
            f'ALTER TABLE "groups" ADD COLUMN {column} TEXT '
            f"CONSTRAINT fk_groups_{column} REFERENCES contents (hash)"
        )
        used = sa.text(f"{column} IS NOT NULL")
        op.create_index(f"ix_groups_{column}", "groups", [column], sqlite_where=used, postgresql_where=used)
    create_views()


def whole(field: str) -> str:
    own = f"CAST(g.{field} AS text)"
    stored = f"(SELECT value FROM contents WHERE hash = g.{field}_hash)"
    if field == "metadata":
        stored = f"""replace({own}, '"' || g.metadata_hash || '"\\:0', {stored})"""
    return f"coalesce({stored}, {own})"


def create_views(
    prompt: str = whole("prompt"),
    prompt_messages: str = whole("prompt_messages"),
    appended: dict[str, str] | None = None,
) -> None:
    """`appended` has later revisions' columns, by view."""
    sqlite = op.get_bind().dialect.name == "sqlite"
    as_json = "{}" if sqlite else "CAST({} AS jsonb)"
    advantage = (
        "(SELECT value FROM json_each(a.component_advantages) WHERE key = s.component)"
        if sqlite
        else "CAST(a.component_advantages ->> s.component AS double precision)"
    )
    inputs = {
        "prompt_messages": prompt_messages,
        "completion_messages": "r.completion_messages",
        "reference_json": f"CASE WHEN g.reference_is_json THEN {whole('reference')} END",
        "extra": "r.extra",
    }
    views = {
        "rollout_rewards": f"{prompt} AS prompt, r.completion, {whole('reference')} AS reference, "
        "r.length, a.reward, a.advantage, "
        "CASE WHEN a.reward IS NOT NULL THEN 1 WHEN a.member_id IS NOT NULL THEN 0 END AS mask",
        "component_scores": f"s.component, s.score, {advantage} AS advantage, "
        "s.error_kind, s.error, s.detail, s.fingerprint, s.tokens, s.cost, s.latency",
        "rollout_inputs": ", ".join(f"{as_json.format(source)} AS {name}" for name, source in inputs.items()),
    }
    for name, columns in views.items():
        columns += (appended or {}).get(name, "")
        scores = "JOIN scores s ON s.rollout_id = r.id" if name == "component_scores" else ""
        metadata = as_json.format(whole("metadata"))
        view = first.VIEW.format(name=name, metadata=metadata, columns=columns, scores=scores)
        # On PostgreSQL it is replaced in place, which keeps its grants and users' views over it.
        if sqlite:
            op.execute(f"DROP VIEW IF EXISTS {name}")
        op.execute(view if sqlite else view.replace("CREATE VIEW", "CREATE OR REPLACE VIEW"))
