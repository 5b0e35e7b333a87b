"""The dry run, `show` and `calibrate` against what a judge really receives. All tests share one stack."""

import asyncio
import json
import re
import shlex

import pytest
import yaml

from ops.harness.deployment import COMMAND, Deployment, group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from rewardline._pipeline.rollouts.images import blank_image
from rewardline._pipeline.store.queries.marks import set_mark
from tests.support.shared import CHECKOUT
from tests.support.terminal import on_a_terminal, plain_lines

TEMPLATE = CHECKOUT / "rewardline/_templates/judge"
LABELLED = [json.loads(line) for line in (TEMPLATE / "groups.jsonl").read_text().splitlines()]
RIGHT = {each["completions"][0] for each in LABELLED}
GIVEN = {"type": "given"}


def judge(prompt="{{ completion }}", **keys):
    return {"type": "judge", "endpoints": ["main"], "prompt": prompt, "scale": [0, 10], **keys}


PAIR = judge("pair {{ first }} {{ second }}", scope="pair", scale=[0, 1])
JUDGES = {
    "plain": judge(system="Be fair.", params={"max_tokens": 50}),
    "samples": judge(samples=3),
    "criteria": judge("{{ completion }} {{ criterion }}", for_each="['short', 'kind']"),
    "turns": judge("{{ history }} {{ turn }}", scope="turn"),
    "pairs": PAIR | {"when": "ok > 0"},
    "uncached": judge("again {{ completion }}", cache=False),
    "by_text": judge("text {{ completion }}", when="completion != 'b' and ok > 0"),
}
RUBRICS = {
    **yaml.safe_load((TEMPLATE / "rewards.yaml").read_text())["rubrics"],
    "every": rubric(ok=GIVEN, **JUDGES),
    "gated": rubric(
        ok={"type": "match"},
        late=judge("late {{ completion }}", when="completion != 'c' and ok > 0"),
        lenient=judge("lenient {{ completion }}", when="ok | default(0) > 0"),
        pairs=PAIR | {"when": "ok > 0"},
    ),
    "wide": rubric(quality=judge("scale {{ completion }}")),
    "narrow": rubric(quality=judge("scale {{ completion }}", scale=[0, 5])),
    "broken": rubric(quality=judge("{{ completion }} {{ metadata.absent }}")),
    "given": rubric(ok=GIVEN),
    "seeing": rubric(sight=judge("{{ prompt }} {{ completion }}", images="send")),
}


def verdict(call):
    """Without the reference, this judge of the guide's pays for length as much as for truth."""
    if not isinstance(call.text, str):  # it has an image
        return chat("Score: 7")
    if not (answer := re.search(r"^Answer: (.*)", call.text, re.MULTILINE)):
        return chat("Verdict: A" if call.text.startswith("pair") else "Score: 7")
    right, long = answer[1] in RIGHT, len(answer[1]) > 50
    return chat(f"Score: {9 * right if 'Known answer' in call.text else 2 + 4 * right + 4 * long}")


@pytest.fixture(scope="module")
def server():
    with scripted_endpoint() as server:
        server.answer = verdict
        yield server


@pytest.fixture(scope="module", params=["embedded", pytest.param("production", marks=pytest.mark.thorough)])
def bench(request, deploy, server):
    main = {"url": server.url, "model": "m", "price": {"input": 2, "output": 10}}
    with deploy(request.param, {"endpoints": {"main": main}, "rubrics": RUBRICS}) as deployment:
        if request.param == "production":
            deployment.start_workers("rules", "judge", "aggregator")
        deployment.client()
        yield deployment


def dry_run(bench, groups):
    done = bench.score(groups, "--dry-run", "--json", in_process=True)
    [report] = done.results
    return report, {each["component"]: each for each in report["judges"]}


def calibrate(bench, *arguments):
    return bench.call("calibrate", "--config", "rewards.yaml", *arguments)


def test_the_dry_run_and_show_agree_with_what_the_judge_receives(bench, server):
    turns = [{"role": "assistant", "content": text} for text in ("look", "d")]
    groups = [group("a", "b", "a", turns, "e", id="g", rubric="every", scores={"ok": [0, 1, 1, 1, 1]})]
    server.calls.clear()
    before, judges = dry_run(bench, groups)
    assert not server.calls and not bench.sql("SELECT * FROM groups WHERE name = 'g'")
    calls = {"plain": 4, "samples": 12, "criteria": 8, "turns": 5, "pairs": 8, "uncached": 5, "by_text": 3}
    assert {name: each["calls"] for name, each in judges.items()} == calls
    assert (before["stored"], before["gated"], before["max_cost"]) == (0, 0, None)
    assert before["cost"] == pytest.approx(before["input_tokens"] * 2e-6)
    assert judges["plain"]["max_cost"] == pytest.approx(judges["plain"]["cost"] + 4 * 50 * 10e-6)

    assert bench.score(groups, in_process=True).returncode == 0
    received = [call.body["messages"] for call in server.calls]
    assert len(received) == before["calls"]
    assert all(each["question"]["messages"] in received for each in judges.values())
    after, _ = dry_run(bench, groups)
    assert (after["calls"], after["stored"]) == (5, before["calls"] + before["repeated"] - 5)

    rollouts = json.loads(bench.call("show", "g", "--json").stdout)["rollouts"]
    shown = [each for one in rollouts for score in one["components"] for each in score.get("questions", [])]
    assert {str(each["messages"]) for each in shown} == set(map(str, received))
    assert all(each["confirmed"] for each in shown)
    pairs = [each for each in shown if len(each["positions"]) == 2]
    texts = ["a", "b", "a", "d", "e"]
    assert len(pairs) == 16 and all(
        each["messages"][0]["content"].split()[1:] == [texts[at] for at in each["positions"]]
        for each in pairs
    )
    text = bench.call("show", "g").stdout
    assert "question for plain (position 0):\n  [system]\n    Be fair.\n  [user]\n    a\n" in text
    assert "samples was asked 2 more" in text and "question for by_text (position 1)" not in text
    assert "question for" not in bench.call("show", "g", "--questions", "none").stdout


@pytest.mark.thorough
def test_a_question_with_an_image_is_rebuilt_and_found_in_the_store(bench):
    prompt = [{"role": "user", "content": [blank_image(), {"type": "text", "text": "What is it?"}]}]
    groups = [group("a square", prompt=prompt, rubric="seeing", id="seen")]
    bench.score(groups, in_process=True)
    assert dry_run(bench, groups)[0]["stored"] == 1
    shown = bench.call("show", "seen").stdout
    assert "[image]What is it? a square" in shown and "rebuilt" not in shown


def test_a_gate_on_a_score_yet_to_come_gives_an_upper_bound(bench):
    groups = [group("x", "x y", "c", rubric="gated", reference=["x", "c"])]
    _, judges = dry_run(bench, groups)
    assert [(each["calls"], each["gated"]) for each in judges.values()] == [(2, 2), (3, 3), (6, 6)]
    assert (
        "late: at most; 2 of these calls wait on a `when`"
        in bench.call("score", "groups.jsonl", "--config", "rewards.yaml", "--dry-run").stdout
    )


def test_a_stored_reply_that_is_off_the_new_scale_is_not_counted_as_stored(bench):
    bench.score([group("s", rubric="wide")], in_process=True)
    reports = [dry_run(bench, [group("s", rubric=name)])[0] for name in ("wide", "narrow")]
    assert [(each["calls"], each["stored"]) for each in reports] == [(0, 1), (1, 0)]


def test_a_dry_run_needs_no_key_writes_nothing_and_finds_a_broken_template(tmp_path, server):
    main = {"url": server.url, "model": "m", "api_key_env": "A_KEY_THAT_IS_NOT_SET"}
    with Deployment(tmp_path, {"endpoints": {"main": main}, "rubrics": RUBRICS}) as fresh:
        groups = [group("a", rubric="wide"), group("a", "b", rubric="broken")]
        done = fresh.score(groups, "--dry-run", "--json", "--out", "out.jsonl", in_process=True)
    [report] = done.results
    assert (done.returncode, report["calls"], report["cost"], report["unaskable"]) == (1, 1, None, 2)
    assert "absent" in report["judges"][1]["error"]
    assert not fresh.home.exists() and not (tmp_path / "out.jsonl").exists()


def test_calibrate_prints_what_the_guide_shows(bench):
    done = calibrate(bench, TEMPLATE / "groups.jsonl", "--labels", "label", "--run", "prompts")
    guide = (CHECKOUT / "docs/guides/calibrate.md").read_text()
    shown = [
        line for block in re.findall(r"```text\n(.*?)```", guide, re.DOTALL) for line in plain_lines(block)
    ]
    assert done.returncode == 0 and "with_reference is better than plain (p = 0.0078)" in shown
    assert [line for line in shown if line not in [*plain_lines(done.stdout), "..."]] == []


def test_calibrate_reads_a_spreadsheet_and_pays_only_for_labelled_groups(bench, server):
    rows = ["prompt,completion,rubric,Right?", "p,c1,wide,Yes", "q,c2,wide,", "p,c3,wide,0", "p,c4,wide, "]
    (sheet := bench.folder / "sheet.csv").write_text("\r\n".join(rows), "utf-8-sig")
    server.calls.clear()
    found = json.loads(calibrate(bench, sheet, "--labels", "Right?", "--json").stdout)["components"][
        "quality"
    ]
    assert (found["accuracy"], found["false_accepts"], found["false_rejects"]) == (0.5, 1, 0)
    assert found["worst"][0]["place"] == f"{sheet}:4"
    assert sorted(call.text for call in server.calls) == ["scale c1", "scale c3", "scale c4"]

    server.calls.clear()
    sheet.write_text("\n".join([*rows, "p,c5,wide,mostly"]))
    for column, error in (
        ("Right?", "sheet.csv:6: Right?: cannot read 'mostly'"),
        ("right", "could be are Right?"),
    ):
        done = calibrate(bench, sheet, "--labels", column)
        assert done.returncode == 2 and error in done.stderr
    assert not server.calls


def test_marks_serve_as_labels_from_the_store_and_from_an_export(bench):
    groups = [group("a", "b", "c", rubric="given", scores={"ok": [1, 0.9, 0]}, id=name) for name in "mn"]
    bench.score(groups, "--run", "marked", in_process=True)
    assert "has no marks" in calibrate(bench, "--marks", "marked").stderr
    ids = bench.sql(
        "SELECT r.id FROM rollouts r JOIN groups g ON g.id = group_id WHERE name = 'm' ORDER BY position"
    )
    with bench.database.write() as connection:
        assert set_mark(connection, ids[0][0], 1) and set_mark(connection, ids[1][0], 0)
    bench.call("export", "marked", "--out", "marked.jsonl")
    for source in ["--marks", "marked"], ["marked.jsonl", "--labels", "mark"]:
        report = json.loads(calibrate(bench, *source, "--json").stdout)
        found = report["components"]["ok"]
        assert (report["groups"], report["labelled"], found["false_accepts"], found["auc"]) == (1, 2, 1, 1)


@pytest.mark.thorough
def test_a_terminal_gets_tables_and_a_command_that_works(bench):
    risky = group("\x1b]0;title\x07[bold]4", "five", rubric="given", scores={"ok": [1, "nan"]}, id="-it's")
    piped = bench.score([risky, *[group("a", rubric="given", scores={"ok": [1]})] * 6], in_process=True)
    assert len(piped.results) == 7 and "Next:" not in piped.stderr
    score = [*COMMAND, "score", "groups.jsonl", "--config", "rewards.yaml"]
    code, written = on_a_terminal(score, bench.folder, bench.env)
    lines = plain_lines(written)
    assert code == 1 and "\x07" not in written and '"rewards"' not in written
    assert {r"0 1 1 0 \x1b]0;title\x07[bold]4", "1 failed masked 0 five", "... and 2 more groups"} <= set(
        lines
    )
    _, *command = shlex.split(lines[lines.index("Next:") + 1], comments=True)
    assert "completion: five" in bench.call(*command).stdout


def test_a_batchs_metrics_leave_failures_out_of_the_means(bench):
    groups = [group("a", "b", "c", scores={"ok": each}) for each in ([1, 0, "nan"], [1, 1, 1])]
    client = bench.client()
    batch = client.submit(groups, rubric="given")
    expected = {"groups": 2, "rollouts": 6, "reward": 0.8, "reward_std": 0.5**0.5 / 2, "flat_group_rate": 0.5}
    expected |= {"masked_rate": 1 / 6, "failure_rate": 1 / 6, "ok/mean": 0.8, "ok/failure_rate": 1 / 6}
    assert batch.metrics(prefix="") == pytest.approx(expected)

    async def awaited():
        async with bench.async_client() as other:
            return await (await other.batch(batch.id)).metrics()

    assert asyncio.run(awaited()) == pytest.approx(
        {f"rewardline/{key}": each for key, each in expected.items()}
    )
    assert client.submit([]).metrics(prefix="") == {"groups": 0, "rollouts": 0}
