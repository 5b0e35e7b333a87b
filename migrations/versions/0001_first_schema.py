"""The first schema, and the two public views."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# The latest version of each group, with its results in the latest batch that holds it.
VIEW = """
CREATE VIEW {name} AS
SELECT g.run, g.split, g.step, g.name AS group_id, r.position, g.prompt_id, m.batch_id, g.rubric,
       {metadata} AS metadata, {columns}
FROM "groups" g
JOIN rollouts r ON r.group_id = g.id AND r.position IS NOT NULL
{scores}
LEFT JOIN members m ON m.group_id = g.id
    AND NOT EXISTS (SELECT 1 FROM members later WHERE later.group_id = m.group_id AND later.id > m.id)
LEFT JOIN results a ON a.member_id = m.id AND a.position = r.position
WHERE NOT EXISTS (
    SELECT 1 FROM "groups" later
    WHERE later.run = g.run AND later.split = g.split AND later.step = g.step AND later.name = g.name
      AND later.id > g.id
)
"""


def upgrade() -> None:
    create_tables()
    create_views()


def create_views() -> None:
    if op.get_bind().dialect.name == "sqlite":
        metadata = "g.metadata"
        advantage = "(SELECT value FROM json_each(a.component_advantages) WHERE key = s.component)"
    else:
        metadata = "CAST(g.metadata AS jsonb)"
        advantage = "CAST(a.component_advantages ->> s.component AS double precision)"
    mask = "CASE WHEN a.reward IS NOT NULL THEN 1 WHEN a.member_id IS NOT NULL THEN 0 END AS mask"
    columns = f"g.prompt, r.completion, g.reference, r.length, a.reward, a.advantage, {mask}"
    op.execute(VIEW.format(name="rollout_rewards", metadata=metadata, columns=columns, scores=""))
    columns = (
        f"s.component, s.score, {advantage} AS advantage, "
        "s.error_kind, s.error, s.detail, s.fingerprint, s.tokens, s.cost, s.latency"
    )
    scores = "JOIN scores s ON s.rollout_id = r.id"
    op.execute(VIEW.format(name="component_scores", metadata=metadata, columns=columns, scores=scores))


def create_tables() -> None:
    op.create_table(
        "batches",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("open_digest", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_batches"),
        sa.UniqueConstraint("open_digest", name="uq_batches_open_digest"),
    )
    op.create_index("ix_batches_run", "batches", ["run"])
    op.create_table(
        "gpu_loans",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", "model", name="pk_gpu_loans"),
    )
    op.create_table(
        "model_servers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("colocated", sa.Boolean(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=True),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_model_servers"),
    )
    op.create_table(
        "rubrics",
        sa.Column("hash", sa.Text(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("hash", name="pk_rubrics"),
    )
    op.create_table(
        "runs",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("meanings", sa.JSON(), nullable=True),
        sa.Column("budget_tokens", sa.BigInteger(), nullable=True),
        sa.Column("budget_cost", sa.Double(), nullable=True),
        sa.Column("tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cost", sa.Double(), server_default="0", nullable=False),
        sa.Column("funded_rollouts", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_runs"),
    )
    op.create_table(
        "verdicts",
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("reply", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=True),
        sa.Column("cost", sa.Double(), nullable=True),
        sa.Column("latency", sa.Double(), nullable=True),
        sa.Column("odds", sa.JSON(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("request", "fingerprint", name="pk_verdicts"),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
    op.create_table(
        "groups",
        sa.Column("id", ID, nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("rubric", sa.Text(), nullable=False),
        sa.Column("rubric_hash", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("prompt_id", sa.Text(), nullable=False),
        sa.Column("prompt", sa.Text(), nullable=False),
        sa.Column("prompt_messages", sa.JSON(), nullable=True),
        sa.Column("reference", sa.Text(), nullable=True),
        sa.Column("reference_is_json", sa.Boolean(), nullable=False),
        sa.Column("metadata", sa.JSON(), nullable=False),
        sa.Column("assembling_at", sa.Double(), nullable=True),
        sa.Column("funded", sa.Boolean(), nullable=True),
        sa.ForeignKeyConstraint(["rubric_hash"], ["rubrics.hash"], name="fk_groups_rubric_hash"),
        sa.PrimaryKeyConstraint("id", name="pk_groups"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_groups_assembling",
        "groups",
        ["assembling_at"],
        sqlite_where=sa.text("assembling_at IS NOT NULL"),
        postgresql_where=sa.text("assembling_at IS NOT NULL"),
    )
    op.create_index("ix_groups_key", "groups", ["run", "split", "step", "name", "id"])
    op.create_table(
        "lanes",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("run", sa.Text(), nullable=False),
        sa.Column("rubric_hash", sa.Text(), nullable=False),
        sa.Column("component", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["rubric_hash"], ["rubrics.hash"], name="fk_lanes_rubric_hash"),
        sa.PrimaryKeyConstraint("id", name="pk_lanes"),
    )
    op.create_table(
        "members",
        sa.Column("id", ID, nullable=False),
        sa.Column("batch_id", sa.Text(), nullable=False),
        sa.Column("ordinal", sa.Integer(), nullable=False),
        sa.Column("group_id", ID, nullable=False),
        sa.Column("state", sa.Text(), server_default="waiting", nullable=False),
        sa.Column("status", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["batch_id"], ["batches.id"], name="fk_members_batch_id"),
        sa.ForeignKeyConstraint(["group_id"], ["groups.id"], name="fk_members_group_id"),
        sa.PrimaryKeyConstraint("id", name="pk_members"),
        sa.UniqueConstraint("batch_id", "ordinal", name="uq_members_batch_id"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_members_group", "members", ["group_id"])
    op.create_index("ix_members_state", "members", ["state", "batch_id"])
    op.create_table(
        "rollouts",
        sa.Column("id", ID, nullable=False),
        sa.Column("group_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=True),
        sa.Column("completion", sa.Text(), nullable=True),
        sa.Column("completion_messages", sa.JSON(), nullable=True),
        sa.Column("length", sa.Integer(), nullable=True),
        sa.Column("extra", sa.JSON(), nullable=True),
        sa.Column("given", sa.JSON(), nullable=True),
        sa.Column("sent_again", sa.Boolean(), nullable=True),
        sa.ForeignKeyConstraint(["group_id"], ["groups.id"], name="fk_rollouts_group_id"),
        sa.PrimaryKeyConstraint("id", name="pk_rollouts"),
        sa.UniqueConstraint("group_id", "position", name="uq_rollouts_group_id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "results",
        sa.Column("member_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("reward", sa.Double(), nullable=True),
        sa.Column("group_advantage", sa.Double(), nullable=False),
        sa.Column("advantage", sa.Double(), nullable=True),
        sa.Column("component_advantages", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["member_id"], ["members.id"], name="fk_results_member_id"),
        sa.PrimaryKeyConstraint("member_id", "position", name="pk_results"),
    )
    op.create_table(
        "scores",
        sa.Column("rollout_id", ID, nullable=False),
        sa.Column("component", sa.Text(), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("error_kind", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("fingerprint", sa.Text(), nullable=True),
        sa.Column("source", sa.Text(), nullable=True),
        sa.Column("tokens", sa.Integer(), nullable=True),
        sa.Column("cost", sa.Double(), nullable=True),
        sa.Column("latency", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["rollout_id"], ["rollouts.id"], name="fk_scores_rollout_id"),
        sa.PrimaryKeyConstraint("rollout_id", "component", name="pk_scores"),
    )
    op.create_table(
        "work",
        sa.Column("id", ID, nullable=False),
        sa.Column("lane_id", sa.BigInteger(), nullable=False),
        sa.Column("group_id", ID, nullable=False),
        sa.Column("rollout_id", ID, nullable=True),
        sa.Column("step", sa.Integer(), nullable=False),
        sa.Column("blocked", sa.Boolean(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=True),
        sa.Column("due_at", sa.Double(), server_default="0", nullable=False),
        sa.Column("expiries", sa.Integer(), server_default="0", nullable=False),
        sa.Column("postponements", sa.Integer(), server_default="0", nullable=False),
        sa.ForeignKeyConstraint(["group_id"], ["groups.id"], name="fk_work_group_id"),
        sa.ForeignKeyConstraint(["lane_id"], ["lanes.id"], name="fk_work_lane_id"),
        sa.ForeignKeyConstraint(["rollout_id"], ["rollouts.id"], name="fk_work_rollout_id"),
        sa.PrimaryKeyConstraint("id", name="pk_work"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_work_due", "work", ["lane_id", "blocked", "step", "id"])
    op.create_index("ix_work_group", "work", ["group_id"])
