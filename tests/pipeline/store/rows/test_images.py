"""An image is stored once, read as it was given, and pruned with its last user."""

import time

from rewardline._pipeline.analysis.export.reading import Export
from rewardline._pipeline.store.admin.prune import PruneFilter, prune_old
from rewardline._pipeline.store.queue.singles import RolloutSubmission, add_rollouts
from rewardline._pipeline.store.rows.rollouts import copy_rollouts, load_groups
from tests.support.images import anthropic_part, openai_part, text, user
from tests.support.operated_store import PLAIN, checked


def looked(color, answer="1"):
    result = {"type": "tool_result", "content": [anthropic_part(color)]}
    return [*user(result), {"role": "assistant", "content": answer}]


def prune(store, run):
    prune_old(store.database, PruneFilter(run, time.time() + 60))


def latest(store):
    [(group_id,)] = store.sql("SELECT max(id) FROM groups")
    return store.do(load_groups, [group_id])[group_id]


def test_groups_share_their_images_until_the_last_is_pruned(store):
    completions = [looked("blue"), looked("blue"), looked("green")]
    for run in ("first", "second"):
        prompt = user(openai_part(), text(run))
        store.submit(checked("g", *completions, prompt=prompt), run=run)
        store.work(lambda *_: 1)
    assert store.count("contents") == 3
    assert store.sql("SELECT max(length(CAST(completion_messages AS text))) FROM rollouts")[0][0] < 400
    prune(store, "first")
    assert [(each.prompt, each.completion) for each in latest(store)] == [
        (prompt, each) for each in completions
    ]
    exported = [row for page in Export(store.database, "second", None, None).rollouts()[1] for row in page]
    assert [row["completion_messages"] for row in exported] == completions
    assert exported[0]["prompt_messages"] == prompt
    prune(store, "second")
    assert store.count("contents") == store.count("group_images") == 0


def test_a_copy_of_a_group_keeps_its_images_from_being_pruned(store):
    store.submit(checked("g", looked("blue")), run="first")
    store.work(lambda *_: 1)
    store.submit(checked("g", "1"), run="second")
    [(old,), (new,)] = store.sql("SELECT id FROM groups ORDER BY id")
    store.sql(f"UPDATE rollouts SET position = NULL WHERE group_id = {new}")
    store.do(copy_rollouts, {old: new})
    prune(store, "first")
    assert store.count("groups") == 1 and latest(store)[0].completion == looked("blue")


def test_single_rollouts_keep_their_images_in_a_new_version_of_their_group(store):
    prompt = user(openai_part())
    for color in ("blue", "green"):
        store.add_single(checked("g", looked(color), prompt=prompt), 2)
    again = RolloutSubmission("run", checked("g", looked("white"), prompt=prompt), PLAIN, 2, 1, False)
    store.do(add_rollouts, [again])
    assert [each.completion for each in latest(store)] == [looked("blue"), looked("white")]
    held = store.sql("SELECT count(*) FROM group_images GROUP BY group_id ORDER BY group_id")
    assert held == [(3,), (4,)] and store.count("contents") == 4
