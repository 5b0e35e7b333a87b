import tracemalloc
from contextlib import closing

import pytest

from ops.harness.deployment import group
from rewardline import InputError, RewardlineError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.files.spool import Spool

RUBRICS = {"default": Rubric(components={"a": {"type": "math"}, "b": {"type": "given"}})}


@pytest.fixture
def spool():
    with closing(Spool()) as spool:
        yield spool


def fill(spool, groups):
    spool.fill(((f"f:{line}", each) for line, each in enumerate(groups, 1)), RUBRICS)


def test_interleaved_lines_form_batches_and_find_their_way_back(spool):
    keys = [(10, "train"), (2, "train"), (10, "train"), (2, "eval"), (10, "train")]
    fill(spool, [group("x", "y", id=n, step=step, split=split) for n, (step, split) in enumerate(keys)])
    batches = list(spool.batches())
    assert [[each.id for each in batch] for batch in batches] == [["3"], ["1"], ["0", "2", "4"]]
    last = batches[2]
    assert (last[1:9], last[-1], last[::2]) == (list(last)[1:], list(last)[-1], list(last)[::2])
    assert (len(last), last.scores, spool.scores) == (3, 12, 20)
    for batch, name in zip(spool.batches(), "abc", strict=True):
        spool.name(batch, name)
    assert list(spool.pages(6)) == [[("c", 0), ("b", 0), ("c", 1)], [("a", 0), ("c", 2)]]


def test_an_id_used_twice_is_named_with_both_places(spool):
    with pytest.raises(InputError, match=r"^f:3: id: '7' is already used in this step and split, at f:1$"):
        fill(spool, [group("x", id=7), group("x", id=7, step=1), group("y", id="7")])


def test_a_full_disk_is_named_with_the_way_out(spool):
    list(spool.rows("PRAGMA max_page_count = 20"))
    with pytest.raises(RewardlineError, match="disk is full; set TMPDIR"):
        fill(spool, [group("x" * 200_000)])


def test_nothing_is_held_for_each_group_or_step(spool):
    def peak(steps):
        tracemalloc.start()
        try:
            fill(spool, (group("x" * 1000, step=step) for step in steps))
            assert sum(len(batch[:]) for batch in spool.batches()) == spool.groups
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(range(300)) + 20_000 > peak(range(300, 1300))
