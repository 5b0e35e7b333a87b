"""Batches stored in parts, the age of work, each prompt's history, and the fleet's counters."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("batches", sa.Column("filling_at", sa.Double(), nullable=True))
    filling = sa.text("filling_at IS NOT NULL")
    op.create_index(
        "ix_batches_filling", "batches", ["filling_at"], sqlite_where=filling, postgresql_where=filling
    )
    op.add_column("work", sa.Column("created_at", sa.Double(), server_default="0", nullable=False))
    op.execute(sa.text("UPDATE work SET created_at = :now").bindparams(now=time.time()))
    op.create_index("ix_work_rollout", "work", ["rollout_id"])
    op.create_index("ix_groups_prompt", "groups", ["prompt_id", "run", "split", "step", "id"])
    op.create_table(
        "counters",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("labels", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", "labels", name="pk_counters"),
    )
