"""Scores and advantages for each turn, prompts of a rollout's own, and images stored once."""

from importlib import import_module

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

first = import_module("rewardline_migrations.versions.0001_first_schema")
third = import_module("rewardline_migrations.versions.0003_contents")

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
OWN_PROMPTS = {
    "prompt": f"coalesce(r.prompt, {third.whole('prompt')})",
    "prompt_messages": f"CASE WHEN r.prompt IS NULL THEN {third.whole('prompt_messages')} "
    "ELSE CAST(r.prompt_messages AS text) END",
}


def upgrade() -> None:
    op.add_column("rollouts", sa.Column("prompt", sa.Text(), nullable=True))
    op.add_column("rollouts", sa.Column("prompt_messages", sa.JSON(), nullable=True))
    op.add_column("scores", sa.Column("turn_scores", sa.JSON(), nullable=True))
    op.create_table(
        "turn_results",
        sa.Column("member_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("episode_weight", sa.Double(), nullable=False),
        sa.Column("turns", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["member_id"], ["members.id"], name="fk_turn_results_member_id"),
        sa.PrimaryKeyConstraint("member_id", "position", name="pk_turn_results"),
    )
    op.create_table(
        "group_images",
        sa.Column("group_id", ID, nullable=False),
        sa.Column("hash", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["group_id"], ["groups.id"], name="fk_group_images_group_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["hash"], ["contents.hash"], name="fk_group_images_hash"),
        sa.PrimaryKeyConstraint("group_id", "hash", name="pk_group_images"),
    )
    op.create_index("ix_group_images_hash", "group_images", ["hash"])
    create_views()


def create_views() -> None:
    third.create_views(**OWN_PROMPTS)
    if op.get_bind().dialect.name == "sqlite":
        metadata, each = third.whole("metadata"), "CROSS JOIN json_each({}) e"
        turn, score, part = "e.key + 1", "e.value", "json_extract(e.value, '$[{}]')"
    else:
        metadata = f"CAST({third.whole('metadata')} AS jsonb)"
        each = "CROSS JOIN LATERAL json_array_elements_text({}) WITH ORDINALITY AS e (value, number)"
        turn, score = "CAST(e.number AS integer)", "CAST(e.value AS double precision)"
        part = "CAST(CAST(e.value AS json) ->> {} AS double precision)"
    reward, returned, credit = map(part.format, range(3))
    views = {
        "turn_advantages": (
            f"{reward} AS reward, {returned} AS discounted_return, "
            f"t.episode_weight * a.advantage + {credit} AS advantage, "
            "CASE WHEN a.reward IS NULL THEN 0 ELSE 1 END AS mask",
            "JOIN turn_results t ON t.member_id = m.id AND t.position = r.position " + each.format("t.turns"),
        ),
        "turn_scores": (
            f"s.component, {score} AS score",
            "JOIN scores s ON s.rollout_id = r.id " + each.format("s.turn_scores"),
        ),
    }
    for name, (columns, joins) in views.items():
        view = first.VIEW.format(
            name=name, metadata=metadata, columns=f"{turn} AS turn, {columns}", scores=""
        )
        op.execute(view.replace("\nWHERE NOT EXISTS", f"\n{joins}\nWHERE NOT EXISTS"))
