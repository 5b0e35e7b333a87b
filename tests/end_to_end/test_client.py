"""The public contract, through real workers: on the embedded default, and on Redis and PostgreSQL."""

import asyncio
import multiprocessing
import pickle
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx

from ops.harness.deployment import group, rubric
from ops.harness.servers import eventually
from rewardline import Group, InputError, RewardlineError

FUNCTIONS = """
import asyncio, os, pathlib

async def number(completion, extra):
    while "hold" in extra and not os.path.exists(extra["hold"]):
        await asyncio.sleep(0.02)
    if "log" in extra:
        with open(extra["log"], "a") as log:
            log.write("x")
    return None if completion == "none" else float(completion)

def ranks(completions, metadata):
    return [sorted(completions).index(each) for each in completions][: metadata.get("keep")]

def parts(completion):
    return {"size": len(completion), "note": "seen", **({"digits": 1} if completion.isdigit() else {})}
"""
NUMBER = {"type": "function", "function": "number"}
CONFIG = {
    "functions": {name: f"functions.py:{name}" for name in ("number", "ranks", "parts")},
    "rubrics": {
        "default": rubric(n=NUMBER),
        "gated": rubric(correct={"type": "given"}, quality=NUMBER | {"when": "correct > 0"}),
        "gdpo": rubric("gdpo", n=NUMBER, other={"type": "given"}),
        "neutral": rubric(n=NUMBER | {"on_failure": "neutral"}),
        "ranked": rubric(
            n=NUMBER,
            rank={"type": "function", "function": "ranks", "scope": "group", "when": "n > 0"},
            after=NUMBER | {"when": "rank > 0"},
        ),
        "outputs": rubric(
            parts={
                "type": "function",
                "function": "parts",
                "outputs": {"size": 1, "digits": 10},
                "weight": 2,
            },
            n=NUMBER | {"when": "parts.digits > 0"},
        ),
        "expression": rubric(n=NUMBER) | {"reward": "metadata.top / n"},
    },
}


@pytest.fixture(scope="module", params=["embedded", "production"])
def deployment(request, deploy):
    with deploy(request.param, CONFIG, FUNCTIONS) as deployment:
        if request.param == "production":
            deployment.start_workers("rules", "rules", "aggregator", "aggregator")
        deployment.client()  # keeps the embedded stack up between tests
        yield deployment


@pytest.fixture
def client(deployment):
    with deployment.client(run=uuid.uuid4().hex) as client:
        yield client


@pytest.fixture
def hold(tmp_path):
    """A rollout with `hold.extra` is not scored until `hold.release()`."""

    class Hold:
        extra = {"hold": str(tmp_path / "released")}  # noqa: RUF012
        release = (tmp_path / "released").touch

    yield Hold
    Hold.release()


def test_a_gated_failure_gives_the_documented_result(client):
    given = group("0.9", "oops", "1", id="q1", rubric="gated", scores={"correct": [1, 1, 0]})
    [result] = client.submit([given], step=3).wait()
    error = result.components["quality"].errors[1]
    assert error.startswith("crash: ValueError: could not convert") and "(functions.py:" in error
    assert result.to_dict() == {
        "id": "q1",
        "step": 3,
        "status": "partial",
        "rewards": [1.9, None, 0],
        "advantages": approx([0.95, 0, -0.95]),
        "mask": [1, 0, 1],
        "components": {
            "correct": {"scores": [1, 1, 0], "advantages": [0.5, 0, -0.5], "errors": [None] * 3},
            "quality": {"scores": [0.9, None, None], "advantages": [0, 0, 0], "errors": [None, error, None]},
        },
    }


def test_a_missing_reward_is_not_a_zero(client):
    [result] = client.submit([group("0.9", "0.6", "fails", "0.3")]).wait()
    assert result.advantages == approx([0.3, 0, 0, -0.3])
    assert result.mask == [1, 1, 0, 1]


def test_groups_with_one_prompt_stay_apart(client):
    results = client.submit([group("0", "0"), group("1", "1")]).wait()
    assert [result.advantages for result in results] == [[0, 0], [0, 0]]


def test_results_keep_the_order_of_the_input(client, hold):
    batch = client.submit([group("1", "2", id="slow", extras=[hold.extra, {}]), group("3", "4", id="quick")])
    completed = batch.as_completed()
    assert next(completed).id == "quick"
    assert batch.poll() is None
    with pytest.raises(TimeoutError):
        batch.wait(timeout=0.05)
    hold.release()
    assert [result.id for result in completed] == ["slow"]
    assert [result.rewards for result in batch.wait()] == [[1, 2], [3, 4]]


def test_batch_wide_scaling_waits_for_the_whole_batch(client, hold):
    first = group("1", "0", "0", scores={"other": [1, 1, 0]})
    flat = group("1", "1", "1", scores={"other": [1, 1, 1]}, extras=[hold.extra, {}, {}])
    batch = client.submit([first, flat], rubric="gdpo")
    early = next(batch.as_completed())
    assert (early.rewards, early.advantages) == ([2, 1, 0], None)
    hold.release()
    assert [result.advantages for result in batch.wait()] == [approx([1.581, 0, -1.581], abs=1e-3), [0, 0, 0]]


def test_closing_a_batch_masks_what_is_unscored_and_is_final(client, hold, deployment):
    batch = client.submit([group("1", "2", "4", extras=[{}, hold.extra, {}])])
    count = "SELECT count(*) FROM component_scores WHERE run = :run"
    eventually(lambda: deployment.sql(count, run=client.run) == [(2,)])
    batch.close()
    [result] = batch.wait()
    assert (result.mask, result.advantages) == ([1, 0, 1], [-1.5, 0, 1.5])
    assert result.components["n"].errors[1].startswith("cancelled: ")
    hold.release()
    client.submit([group("1")]).wait()
    assert batch.poll() == [result]


def test_an_identical_submission_attaches_only_while_the_batch_is_open(client, hold):
    groups = [group("1", extras=[hold.extra])]
    batch = client.submit(groups)
    assert client.submit(groups).id == batch.id
    assert client.submit(groups, step=1).id != batch.id
    hold.release()
    batch.wait()
    assert client.submit(groups).id != batch.id


def test_a_later_group_supersedes_in_the_views_but_not_in_its_batch(client, deployment):
    earlier = client.submit([group("1", "2", id="q")])
    later = client.submit([group("5", "9", "10", id="q", reference=4, lengths=[1, 1, 2], topic="sums")])
    later.wait()
    assert deployment.client().batch(earlier.id).wait()[0].rewards == [1, 2]
    columns = (
        "batch_id, position, completion, reference, length, reward, advantage, mask, metadata ->> 'topic'"
    )
    rows = deployment.sql(
        f"SELECT {columns} FROM rollout_rewards WHERE run = :run ORDER BY 2", run=client.run
    )
    assert rows == [
        (later.id, 0, "5", "4", 1, 5, -3, 1, "sums"),
        (later.id, 1, "9", "4", 1, 9, 1, 1, "sums"),
        (later.id, 2, "10", "4", 2, 10, 2, 1, "sums"),
    ]


def test_outputs_become_components(client, deployment):
    [result] = client.submit([group("12", "abc")], rubric="outputs").wait()
    scores = {name: each.scores for name, each in result.components.items()}
    assert scores == {"parts.size": [2, 3], "parts.digits": [1, None], "n": [12, None]}
    assert result.rewards == [2 * 2 + 20 + 12, 2 * 3]
    query = (
        "SELECT score, advantage, detail FROM component_scores WHERE run = :run AND component = 'parts.size'"
    )
    assert sorted(deployment.sql(query, run=client.run)) == [
        (2, -0.5, '{"note":"seen"}'),
        (3, 0.5, '{"note":"seen"}'),
    ]


def test_a_group_function_sees_the_rollouts_that_pass_its_gate(client):
    [result] = client.submit([group("3", "0", "1", "2")], rubric="ranked").wait()
    assert result.components["rank"].scores == [2, None, 0, 1]
    assert result.components["after"].scores == [3, None, None, 2]


def test_too_few_results_fail_the_whole_group(client):
    [result] = client.submit([group("1", "2", "3", keep=2)], rubric="ranked").wait()
    assert result.status == "failed"
    assert result.components["rank"].errors == ["invalid: it returned 2 results for 3 rollouts"] * 3
    assert result.components["after"].errors[0].startswith("invalid: needs rank")


def test_a_reward_expression_that_fails_masks_and_says_why(client):
    [result] = client.submit([group("2", "0", "4", top=8)], rubric="expression").wait()
    assert (result.rewards, result.status) == ([4, None, 2], "partial")
    assert result.errors == [None, "invalid: reward: float division by zero", None]
    assert client.score("p", "2", rubric="expression", metadata={"top": 8}).reward == 4


def test_nan_is_a_failure_and_none_does_not_apply(client):
    failed, skipped = client.submit([group("nan", "inf"), group("none", "1")]).wait()
    assert failed.status == "failed" and failed.components["n"].errors[0].startswith("invalid: ")
    assert (skipped.status, skipped.mask) == ("done", [0, 1])
    [given] = client.submit([group("1", rubric="gated", scores={"correct": [float("nan")]})]).wait()
    assert given.components["correct"].errors[0].startswith("invalid: ")


def test_awkward_text_and_arrays_are_stored(client, deployment):
    text = "a\0b\ud800c\u2028'; DROP TABLE work; --{{ 1 }}"
    given = Group(
        prompt=text, completions=[text], id=np.int64(7), lengths=np.array([3]), metadata={text: np.nan}
    )
    [result] = client.submit([given], rubric="outputs").wait()
    assert (result.id, result.components["parts.size"].scores) == ("7", [len(text)])
    [(stored,)] = deployment.sql("SELECT completion FROM rollout_rewards WHERE run = :run", run=client.run)
    assert stored == text.replace("\0", "\ufffd").replace("\ud800", "\ufffd")


def test_a_bad_group_queues_nothing(client, deployment):
    with pytest.raises(InputError, match=r"groups\[1\]: lengths: has 1 entries for 2 completions"):
        client.submit([group("1"), group("1", "2", lengths=[1])])
    assert deployment.sql("SELECT count(*) FROM groups WHERE run = :run", run=client.run) == [(0,)]
    assert client.submit([]).wait() == []
    with pytest.raises(InputError, match="no batch 'nope'"):
        client.batch("nope")


def test_a_large_batch_is_whole(client):
    groups = [group(*(str(8 * index + each) for each in range(8))) for index in range(600)]
    rewards = [reward for result in client.submit(groups).wait() for reward in result.rewards]
    assert rewards == list(range(4800))


def test_uneven_groups_assemble_from_single_rollouts(client):
    sizes = {"a": 3, "b": 2, "c": 1}
    for name, reward in zip("abacba", [1, 4, 0, 7, 4, 2], strict=True):
        one = client.score(prompt="p", completion=str(reward), group=name, size=sizes[name])
        assert (one.reward, one.scores, one.errors) == (reward, {"n": reward}, {"n": None})
    assert [result.advantages for result in client.collect(["a", "b", "c"]).wait()] == [
        [0, -1, 1],
        [0, 0],
        [0],
    ]


def test_a_retry_is_not_scored_again_and_new_content_replaces(client, tmp_path):
    def send(position, completion):
        extra = {"log": str(tmp_path / "log")}
        return client.score("p", completion, group="g", size=2, position=position, extra=extra).reward

    assert [send(0, "1"), send(0, "1"), send(0, "2"), send(1, "4"), send(1, "4")] == [1, 1, 2, 4, 4]
    first = client.collect(["g"])
    assert send(1, "8") == 8
    assert client.collect(["g"]).wait()[0].rewards == [2, 8]
    assert first.wait()[0].rewards == [2, 4]
    assert (tmp_path / "log").read_text() == "xxxx"


def test_collect_cancels_absent_rollouts_and_scales_only_what_is_kept(client):
    for name, position, number in [("kept", 0, 1), ("kept", 2, 3), ("dropped", 0, 9)]:
        client.score(
            "p", str(number), group=name, size=3, position=position, rubric="gdpo", scores={"other": 0}
        )
    [result] = client.collect(["kept"]).wait()
    assert (result.mask, result.advantages) == ([1, 0, 1], approx([-0.707, 0, 0.707], abs=1e-3))
    assert result.components["n"].errors[1] == "cancelled: the rollout never arrived"
    with pytest.raises(InputError, match="no group 'kept' in split 'train', step 1"):
        client.collect(["kept"], step=1)


def test_an_hour_of_silence_finishes_a_group(client, deployment):
    client.score("p", "1", group="g", size=2)
    deployment.sql("UPDATE groups SET assembling_at = assembling_at - 3601 WHERE run = :run", run=client.run)
    query = "SELECT mask FROM rollout_rewards WHERE run = :run ORDER BY position"
    assert eventually(lambda: deployment.sql(query, run=client.run) == [(1,), (0,)])


def test_a_rubric_that_needs_siblings_must_wait_for_the_group(client):
    with pytest.raises(InputError, match="wait_for_group=True"):
        client.score("p", "1", rubric="neutral")

    def send(completion):
        return client.score("p", completion, group="g", size=3, rubric="neutral", wait_for_group=True)

    with ThreadPoolExecutor(3) as threads:
        ones = list(threads.map(send, ["1", "fails", "3"]))
    assert [(one.reward, one.advantage) for one in ones] == [(1, -1), (2, 0), (3, 1)]
    assert ones[1].scores == {"n": None}


def test_rollouts_of_one_group_must_agree_on_its_fields(client):
    client.score("p", "1", group="g", size=2)
    with pytest.raises(InputError, match="size: differs from the earlier rollouts of group 'g'"):
        client.score("p", "2", group="g", size=3)
    client.score("another prompt", "5", group="g", size=2)
    assert client.collect(["g"]).wait()[0].rewards == [5, None]


def test_the_async_client_assembles_concurrent_rollouts(deployment):
    async def train():
        async with deployment.async_client() as client:
            where = {"size": 4, "rubric": "ranked", "wait_for_group": True}
            ones = await asyncio.gather(
                *(client.score("p", str(1 + n % 4), group=n // 4, **where) for n in range(40))
            )
            batch = await client.collect(range(10))
            streamed = [result async for result in batch.as_completed()]
            submitted = await client.submit([group("1", "3")])
            await submitted.wait()
            await submitted.close()
            return ones, streamed, await (await client.batch(submitted.id)).poll()

    ones, streamed, [polled] = asyncio.run(train())
    assert [one.scores["rank"] for one in ones] == [0, 1, 2, 3] * 10
    assert [result.mask for result in streamed] == [[1] * 4] * 10
    assert polled.advantages == [-1, 1]


def exit_with_reward(client):
    raise SystemExit(int(client.score("p", "7").reward))


def test_a_client_works_after_fork_and_pickling(client):
    child = multiprocessing.get_context("fork").Process(target=exit_with_reward, args=[client])
    child.start()
    child.join()
    assert child.exitcode == 7
    with pickle.loads(pickle.dumps(client)) as copy:
        assert (copy.run, copy.score("p", "2").reward) == (client.run, 2)
    assert client.score("p", "3").reward == 3
    client.close()
    with pytest.raises(RewardlineError, match="closed"):
        client.score("p", "3")


def test_a_resumed_step_is_not_compared_with_the_old_policys_rollouts(client):
    def send(completions):
        def one(position):
            where = {"group": "g", "size": 3, "position": position, "wait_for_group": True}
            return client.score("p", completions[position], **where).advantage

        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(one, range(3)))

    assert send(["0", "0", "3"]) == [-1, -1, 2]
    assert send(["1", "1", "1"]) == [0, 0, 0]
    assert send(["1", "4", "7"])[1:] == [0, 3]  # the first cannot be told from a retry


def test_closing_a_collected_batch_spares_the_submitted_one(client, hold):
    submitted = client.submit([group("1", id="s", extras=[hold.extra])])
    client.collect(["s"]).close()
    hold.release()
    assert submitted.wait()[0].rewards == [1]


def test_copies_of_a_client_share_their_connections(client):
    first, second = (pickle.loads(pickle.dumps(client)) for _ in range(2))
    assert first._transport.session is second._transport.session is not client._transport.session
    first.close()
    with second:
        assert second.score("p", "1").reward == 1
