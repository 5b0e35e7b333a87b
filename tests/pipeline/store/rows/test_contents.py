"""Large values are stored once, and claims are bounded by bytes."""

import json
import time

import pytest

from rewardline._pipeline.analysis.export.reading import Export
from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.store.admin.prune import PruneFilter, prune_old
from rewardline._pipeline.store.queue import leases, singles
from rewardline._pipeline.store.rows.rollouts import load_groups
from tests.support.operated_store import PLAIN, checked

TESTS = [{"input": f'"{n}": é\\ \n', "output": None} for n in range(500)]
LONG = "a long prompt " * 500
FIELDS = {
    "a text prompt": lambda step: {"prompt": LONG},
    "a text reference": lambda step: {"reference": LONG},
    "a structured reference": lambda step: {"reference": {"tests": TESTS}},
    "metadata": lambda step: {"metadata": {"before": step, "tests": TESTS, "after": [step, None]}},
    "nested metadata": lambda step: {"metadata": {"info": {"tests": TESTS, "step": step}, "z": True}},
    "two large entries": lambda step: {"metadata": {"a": TESTS, "b": 1, "c": LONG, "step": step}},
    "many small entries": lambda step: {"metadata": {str(n): n for n in range(1000)}},
    "an image": lambda step: {
        "prompt": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": LONG}}]}]
    },
}


@pytest.mark.parametrize("name", FIELDS)
def test_a_large_value_is_stored_once_and_read_whole(store, name):
    given = [checked("g", "1", step=step, **FIELDS[name](step)) for step in range(3)]
    for group in given:
        store.scored(group)
    assert store.count("contents") == 1
    lengths = " + ".join(
        f"coalesce(length(CAST({each} AS text)), 0)"
        for each in ("prompt", "prompt_messages", "reference", "metadata")
    )
    assert store.sql(f"SELECT max({lengths}) FROM groups")[0][0] < 200

    loaded = store.do(load_groups, [each for (each,) in store.sql("SELECT id FROM groups")])
    exported = [row for page in Export(store.database, "run", None, None).rollouts()[1] for row in page]
    for group, (_, [rollout]), row in zip(given, sorted(loaded.items()), exported, strict=True):
        wanted = [group.prompt, group.reference, group.metadata]
        assert json.dumps([rollout.prompt, rollout.reference, rollout.metadata]) == json.dumps(wanted)
        shown = [row["prompt_messages"] or row["prompt"], row["reference_json"] or row["reference"]]
        assert [*shown, row["metadata"]] == wanted


def test_it_is_pruned_with_its_last_user(store):
    for run in ("first", "second"):
        store.scored(checked("g", "1", reference=LONG), run=run)
    prune_old(store.database, PruneFilter("first", time.time() + 60))
    assert store.shown("reference", run="second") == [(LONG,)]
    prune_old(store.database, PruneFilter("second", time.time() + 60))
    assert store.count("contents") == 0


def test_single_rollouts_are_compared_by_their_whole_values(store):
    store.add_single(checked("g", "1", metadata={"tests": TESTS, "prompt": LONG}), 3)
    store.add_single(checked("g", "2", metadata={"prompt": LONG, "tests": TESTS}), 3)
    other = singles.RolloutSubmission(
        "run", checked("g", "3", metadata={"tests": TESTS[1:]}), PLAIN, 3, None, False
    )
    assert isinstance(store.do(singles.add_rollouts, [other])[0][0], InputError)
    assert (store.count("groups"), store.count("rollouts")) == (1, 2)


def test_a_claim_stops_at_its_bytes_and_takes_at_least_one(store, monkeypatch):
    store.submit(checked("g", *["x" * 1000] * 10))
    [lane] = store.do(leases.due_lanes, "rules")
    for most, count in [(2500, 3), (1, 1), (10**6, 6)]:
        monkeypatch.setattr(leases, "BYTES_IN_A_CLAIM", most)
        assert len(store.do(leases.claim, lane, "worker", 64)) == count
