"""The private tables. A change here needs a revision in `migrations/versions`. Times are Unix seconds."""

from enum import StrEnum

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)
Id = BigInteger().with_variant(Integer, "sqlite")
Json = JSON(none_as_null=True)


class MemberState(StrEnum):
    """How far a group has come in one batch."""

    WAITING = "waiting"  # for scores
    READY = "ready"  # for the aggregator
    DONE = "done"  # its results are stored


def _owner(column: str) -> ForeignKey:
    """A key that only SQLite checks. PostgreSQL would take twice as long to check a row as to insert it.

    Add such a row only to an owner that this transaction has made, or whose group or member it has locked.
    """
    return ForeignKey(column, info={"sqlite_only": True})


def _where_set(name: str, column: str) -> Index:
    is_set = text(f"{column} IS NOT NULL")
    return Index(name, column, sqlite_where=is_set, postgresql_where=is_set)


rubrics = Table(
    "rubrics",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("spec", Json, nullable=False),
)

# What a run's judges may spend, and have spent.
runs = Table(
    "runs",
    metadata,
    Column("name", Text, primary_key=True),
    # The resources' fingerprints. Set by a client of the embedded stack, whose next workers may have
    # another file with the same names.
    Column("meanings", Json),
    Column("budget_tokens", BigInteger),
    Column("budget_cost", Double),
    Column("tokens", BigInteger, nullable=False, server_default="0"),
    Column("cost", Double, nullable=False, server_default="0"),
    Column("funded_rollouts", BigInteger, nullable=False, server_default="0"),
)

# `queue.batches.BatchState` names what its times stand for.
batches = Table(
    "batches",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run", Text, nullable=False),
    # The content's hash while the batch is open, so that an identical submission attaches.
    Column("open_digest", Text, unique=True),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    # When its submitter was last heard from, for as long as more parts are awaited.
    Column("filling_at", Double),
    Index("ix_batches_run", "run"),
    _where_set("ix_batches_filling", "filling_at"),
)

# The large values of these fields of a group.
SHARED_FIELDS = ("prompt", "prompt_messages", "reference", "metadata")
contents = Table(
    "contents",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# A later row with the same run, split, step and name supersedes an earlier one.
groups = Table(
    "groups",
    metadata,
    Column("id", Id, primary_key=True),
    Column("run", Text, nullable=False),
    Column("split", Text, nullable=False),
    Column("step", Integer, nullable=False),
    Column("name", Text, nullable=False),
    Column("rubric", Text, nullable=False),
    Column("rubric_hash", ForeignKey("rubrics.hash"), nullable=False),
    Column("size", Integer, nullable=False),
    Column("prompt_id", Text, nullable=False),
    Column("prompt", Text, nullable=False),
    Column("prompt_messages", Json),
    Column("reference", Text),
    Column("reference_is_json", Boolean, nullable=False),
    Column("metadata", Json, nullable=False),
    # When its last rollout came, for as long as more are awaited.
    Column("assembling_at", Double),
    Column("funded", Boolean),  # null until a budget has had to decide
    # About what scoring one of its rollouts has to load.
    Column("rollout_bytes", BigInteger, nullable=False, server_default="0"),
    *(Column(f"{field}_hash", ForeignKey("contents.hash")) for field in SHARED_FIELDS),
    # The functions, endpoints and keys of its client, if that has workers of its own. See config/setups.py.
    Column("setup", Text),
    Column("rescorings", Integer),  # how often a function changed while it was being scored
    *(_where_set(f"ix_groups_{field}_hash", f"{field}_hash") for field in SHARED_FIELDS),
    Index("ix_groups_key", "run", "split", "step", "name", "id"),
    Index("ix_groups_prompt", "prompt_id", "run", "split", "step", "id"),
    _where_set("ix_groups_assembling", "assembling_at"),
    sqlite_autoincrement=True,
)

# The images, kept in `contents`, that a group's prompts and completions refer to.
group_images = Table(
    "group_images",
    metadata,
    Column("group_id", ForeignKey("groups.id", ondelete="CASCADE"), primary_key=True),
    Column("hash", ForeignKey("contents.hash"), primary_key=True),
    Index("ix_group_images_hash", "hash"),
)

rollouts = Table(
    "rollouts",
    metadata,
    Column("id", Id, primary_key=True),
    Column("group_id", _owner("groups.id"), nullable=False),
    Column("position", Integer),  # null once another rollout has replaced it
    Column("completion", Text),  # null if it never arrived
    Column("completion_messages", Json),
    Column("length", Integer),
    Column("extra", Json),
    Column("given", Json),
    Column("sent_again", Boolean),  # after its group was complete
    # Under `own_prompts`. Both are null for a rollout that has its group's prompt.
    Column("prompt", Text),
    Column("prompt_messages", Json),
    Column("mark", Integer),  # a person's verdict: 1 for right, 0 for wrong
    UniqueConstraint("group_id", "position"),
    _where_set("ix_rollouts_mark", "mark"),
    sqlite_autoincrement=True,
)

scores = Table(
    "scores",
    metadata,
    Column("rollout_id", _owner("rollouts.id"), primary_key=True),
    Column("component", Text, primary_key=True),
    Column("score", Double),
    Column("error_kind", Text),
    Column("error", Text),
    Column("detail", Text),
    Column("fingerprint", Text),
    Column("source", Text),
    Column("tokens", Integer),
    Column("cost", Double),
    Column("latency", Double),
    Column("turn_scores", Json),
    # Together, the time from its submission to its outcome.
    Column("wait_seconds", Double),
    Column("work_seconds", Double),
)

# One component of one rubric in one run and setup: the work that a single scorer can take together.
lanes = Table(
    "lanes",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("queue", Text, nullable=False),
    Column("run", Text, nullable=False),
    Column("rubric_hash", ForeignKey("rubrics.hash"), nullable=False),
    Column("component", Text, nullable=False),
    Column("setup", Text),
)

# A pending score. The row is deleted in the transaction that records it.
work = Table(
    "work",
    metadata,
    Column("id", Id, primary_key=True),
    Column("lane_id", ForeignKey("lanes.id"), nullable=False),
    Column("group_id", _owner("groups.id"), nullable=False),
    Column("rollout_id", _owner("rollouts.id")),  # null if it is for the whole group
    Column("step", Integer, nullable=False),
    Column("blocked", Boolean, nullable=False),  # by its `when`, or by absent siblings
    Column("holder", Text),
    # When it may be claimed: for held work, the end of the lease.
    Column("due_at", Double, nullable=False, server_default="0"),
    Column("expiries", Integer, nullable=False, server_default="0"),
    Column("postponements", Integer, nullable=False, server_default="0"),  # only those it is blamed for
    Column("created_at", Double, nullable=False, server_default="0"),  # by its submitter's clock
    Index("ix_work_due", "lane_id", "blocked", "step", "id"),
    Index("ix_work_group", "group_id"),
    Index("ix_work_rollout", "rollout_id"),  # or deleting a rollout would scan the whole backlog
    sqlite_autoincrement=True,
)

# A group's place in a batch. Its `state` is a MemberState.
members = Table(
    "members",
    metadata,
    Column("id", Id, primary_key=True),
    Column("batch_id", ForeignKey("batches.id"), nullable=False),
    Column("ordinal", Integer, nullable=False),
    Column("group_id", ForeignKey("groups.id"), nullable=False),
    Column("state", Text, nullable=False, server_default=MemberState.WAITING.value),
    Column("status", Text),
    UniqueConstraint("batch_id", "ordinal"),
    Index("ix_members_state", "state", "batch_id"),
    Index("ix_members_group", "group_id"),
    sqlite_autoincrement=True,
)

results = Table(
    "results",
    metadata,
    Column("member_id", _owner("members.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("reward", Double),  # null if masked
    Column("group_advantage", Double, nullable=False),
    Column("advantage", Double),  # null until batch-wide scaling has run
    Column("component_advantages", Json, nullable=False),
    Column("error", Text),
)

# One row for all of a rollout's turns. Their advantages follow from these and `results.advantage`.
turn_results = Table(
    "turn_results",
    metadata,
    Column("member_id", ForeignKey("members.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("episode_weight", Double, nullable=False),
    Column("turns", Json, nullable=False),  # a TurnResult for each
)

results_with_rollouts = (
    members.join(results)
    .join(groups)
    .join(rollouts, (rollouts.c.group_id == groups.c.id) & (rollouts.c.position == results.c.position))
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("request", Text, primary_key=True),
    Column("fingerprint", Text, primary_key=True),
    Column("reply", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("tokens", Integer),
    Column("cost", Double),
    Column("latency", Double),
    Column("odds", Json),
    Column("created_at", Double, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("seen_at", Double, nullable=False),
    Column("trouble", Text),
    # Only a shared worker has these: its resources' fingerprints, and its exchange with `reload`.
    Column("meanings", Json),
    Column("request", Json),
    Column("answer", Json),
)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("labels", Text, primary_key=True),  # their values, as a JSON list
    Column("value", Double, nullable=False),
)

gpu_loans = Table(
    "gpu_loans",
    metadata,
    Column("id", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

# The GPU workers that borrow their GPU, or that judges call.
model_servers = Table(
    "model_servers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("model", Text, nullable=False),
    Column("colocated", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("address", Text),
    Column("problem", Text),
    Column("seen_at", Double, nullable=False),
)
