"""Whose workers score a group, and what `reload` and shared workers tell each other."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("groups", sa.Column("setup", sa.Text(), nullable=True))
    op.add_column("groups", sa.Column("rescorings", sa.Integer(), nullable=True))
    op.add_column("lanes", sa.Column("setup", sa.Text(), nullable=True))
    for column in ("meanings", "request", "answer"):
        op.add_column("workers", sa.Column(column, sa.JSON(), nullable=True))
