"""A person's mark on a rollout, and how long each score waited and took. Old rows have neither."""

from importlib import import_module

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

third = import_module("rewardline_migrations.versions.0003_contents")
fourth = import_module("rewardline_migrations.versions.0004_turns")


def upgrade() -> None:
    op.add_column("rollouts", sa.Column("mark", sa.Integer(), nullable=True))
    marked = sa.text("mark IS NOT NULL")
    op.create_index("ix_rollouts_mark", "rollouts", ["mark"], sqlite_where=marked, postgresql_where=marked)
    op.add_column("scores", sa.Column("wait_seconds", sa.Double(), nullable=True))
    op.add_column("scores", sa.Column("work_seconds", sa.Double(), nullable=True))
    appended = {"rollout_rewards": ", r.mark", "component_scores": ", s.wait_seconds, s.work_seconds"}
    third.create_views(**fourth.OWN_PROMPTS, appended=appended)
