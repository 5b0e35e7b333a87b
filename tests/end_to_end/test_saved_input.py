"""Files as people save them, through `score` and both databases."""

import gzip
import json
import subprocess
import threading
from unittest import mock

import pytest

from ops.harness.deployment import COMMAND, group, rubric
from rewardline import InputError
from rewardline._pipeline.client import submitter
from rewardline._pipeline.files import score_file
from rewardline.cli import _progress
from rewardline.cli._score import score

FUNCTIONS = """
import os, time

def size(completion, reference, metadata):
    while "until" in metadata and not os.path.exists(metadata["until"]):
        time.sleep(0.01)
    return {"score": len(completion) + len(reference or ""), "seen": completion, "said": "g\\0h\\ud83d"}
"""
CONFIG = {
    "functions": {"size": "functions.py:size"},
    "max_backlog": 20,
    "rubrics": {"default": rubric(size={"type": "function", "function": "size"})},
}
ODD = "a\0b\ud83dc\u2028d\x85e\rf😀"
STORED = "a\ufffdb\ufffdc\u2028d\x85e\rf😀"
CALL = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'


@pytest.fixture(scope="module", params=["embedded", "production"])
def deployment(request, deploy):
    with deploy(request.param, CONFIG, FUNCTIONS, REWARDLINE_RULE_PROCESSES="1") as deployment:
        if request.param == "production":
            deployment.start_workers("rules", "aggregator")
        deployment.client()  # keeps the embedded stack up
        yield deployment


def scored(deployment, groups, run):
    """The command in this process, which saves starting one."""
    file, out = deployment.folder / "groups.jsonl", deployment.folder / "out.jsonl"
    file.write_text("".join(json.dumps(each) + "\n" for each in groups))
    arguments = [file, "--config", deployment.config, "--out", out, "--run", run]
    with mock.patch.dict("os.environ", deployment.env), pytest.raises(SystemExit, match="0"):
        score.main(list(map(str, arguments)), standalone_mode=False)
    return [json.loads(line) for line in out.read_text().splitlines()]


def test_a_gzipped_pipe_of_a_windows_file_gives_the_clean_result(deployment):
    clean = scored(deployment, [group("4", "five", id="1", reference="4"), group("x\u2028")], "clean")
    lines = [group("4", "five", id=1, reference=4.0), group("x\u2028")]
    saved = "".join(json.dumps(line, ensure_ascii=False) + "\r\n\r\n" for line in lines)
    done = subprocess.run(
        [*COMMAND, "score", "-", "--config", deployment.config],
        input=gzip.compress(saved.encode("utf-8-sig")),
        env=deployment.env,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert [json.loads(line) for line in done.stdout.splitlines()] == clean
    assert [each["rewards"] for each in clean] == [[2, 5], [2]]


def test_odd_characters_and_every_form_of_message_are_stored_as_text(deployment):
    parts = [{"type": "text", "text": ODD}, {"type": "image_url", "image_url": {"url": ODD}}]
    call = {"name": "f", "arguments": "{}"}
    completions = {
        STORED: [ODD, [{"role": "assistant", "content": parts}]],
        f"{STORED}\n{CALL}": [
            [{"role": "assistant", "content": ODD, "tool_calls": [{"id": ODD, "function": call}]}],
            [{"role": "assistant", "content": ODD, "function_call": call}],
            [{"role": "assistant", "content": [*parts, {"type": "tool_use", "name": "f", "input": {}}]}],
            [
                {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ODD}]},
                {"type": "function_call", **call},
                {"type": "function_call_output", "output": ODD},
            ],
        ],
    }
    given, texts = zip(*((each, text) for text, forms in completions.items() for each in forms), strict=True)
    fields = dict.fromkeys(["id", "split", "prompt", "prompt_id", "reference", "note"], ODD)
    [result] = scored(deployment, [group(*given, **fields, extras=[{ODD: ODD}] * len(given))], "odd")
    assert (result["id"], result["rewards"]) == (STORED, [len(text + STORED) for text in texts])
    assert deployment.sql(
        "SELECT completion, prompt, reference, split, metadata ->> 'note' FROM rollout_rewards "
        "WHERE run = 'odd' ORDER BY position"
    ) == [(text, *[STORED] * 4) for text in texts]
    [(detail,)] = deployment.sql("SELECT detail FROM component_scores WHERE run = 'odd' AND position = 0")
    assert json.loads(detail) == {"seen": STORED, "said": "g\ufffdh\ufffd"}


def test_a_bad_last_line_queues_nothing_and_keeps_the_earlier_results(deployment):
    (deployment.folder / "out.jsonl").write_text("earlier")
    with pytest.raises(InputError, match=r"groups\.jsonl:51: id: '0' is already used .*groups\.jsonl:1$"):
        scored(deployment, [group("x", id=0, step=step % 50) for step in range(51)], "bad")
    assert deployment.sql("SELECT count(*) FROM batches WHERE run = 'bad'") == [(0,)]
    assert (deployment.folder / "out.jsonl").read_text() == "earlier"


def test_interleaved_steps_keep_their_order_and_show_progress_while_submitting_waits(deployment, monkeypatch):
    monkeypatch.setattr(submitter, "ROLLOUTS_IN_A_PART", 8)
    monkeypatch.setattr(score_file, "ROLLOUTS_IN_A_PART", 8)
    monkeypatch.setattr(score_file, "ROLLOUTS_IN_A_PAGE", 10)
    monkeypatch.setattr(_progress, "LOG_SECONDS", 0.02)
    gate, shown, steps = deployment.folder / "gate", [], [2, 0, 1] * 20

    def show(line="", **_):
        # Step 1 is held, and its backlog keeps step 2 out, until step 0 shows as done.
        if threading.current_thread() is not threading.main_thread() and line.startswith("scores"):
            shown.append(int(line.split()[1]))
            if shown[-1] > 0:
                gate.touch()

    monkeypatch.setattr(_progress.err, "print", show)
    held = {"metadata": {"until": str(gate)}}
    groups = [group("x" * n, "", id=n, step=step, **(held if step else {})) for n, step in enumerate(steps)]
    results = scored(deployment, groups, "paged")
    assert [(each["id"], each["step"], each["advantages"]) for each in results] == [
        (str(n), step, [n / 2, -n / 2]) for n, step in enumerate(steps)
    ]
    assert 0 < next(filter(None, shown)) <= 40
    stored = deployment.sql("SELECT step FROM groups WHERE run = 'paged' ORDER BY id")
    assert stored == [(step,) for step in sorted(steps)]
