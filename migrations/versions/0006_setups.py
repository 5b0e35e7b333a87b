"""Whose workers score a group, and what `reload` and shared workers tell each other.

PostgreSQL also loses the foreign keys that it checked for each rollout or score.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

UNCHECKED = {
    "rollouts": ["group_id"],
    "work": ["group_id", "rollout_id"],
    "scores": ["rollout_id"],
    "results": ["member_id"],
}


def upgrade() -> None:
    op.add_column("groups", sa.Column("setup", sa.Text(), nullable=True))
    op.add_column("groups", sa.Column("rescorings", sa.Integer(), nullable=True))
    op.add_column("lanes", sa.Column("setup", sa.Text(), nullable=True))
    for column in ("meanings", "request", "answer"):
        op.add_column("workers", sa.Column(column, sa.JSON(), nullable=True))
    if op.get_bind().dialect.name == "postgresql":
        for table, columns in UNCHECKED.items():
            for column in columns:
                op.drop_constraint(f"fk_{table}_{column}", table)
        # With room beside a row, a claim can rewrite it without touching the four indexes.
        op.execute("ALTER TABLE work SET (fillfactor = 40)")
