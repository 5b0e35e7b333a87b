"""An operator's view of real workers: the metrics page, their logs, and a retry."""

import json
import subprocess
from contextlib import suppress

import httpx
import pytest

from ops.harness.deployment import COMMAND, group, rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from ops.harness.servers import eventually
from tests.support.operated_store import samples


@pytest.mark.parametrize("where", ["production", pytest.param("redis", marks=pytest.mark.thorough)])
def test_what_workers_count_reaches_the_metrics_page_and_a_retry_buys_only_the_failure(deploy, where):
    judge = {"type": "judge", "endpoints": "main", "prompt": "{{ completion }}", "hedge": False}
    scripts = {
        "good": [chat("Score: 1")],
        "limited": [(429, {"error": {"message": "slow down"}}, {"retry-after": "0"}), chat("Score: 0")],
        "refused": [(400, {"error": {"message": "maximum context length exceeded"}}, {}), chat("Score: 1")],
    }
    with scripted_endpoint() as endpoint:
        endpoint.answer = lambda call: scripts[call.text].pop(0)
        main = {"url": endpoint.url, "model": "judge", "price": {"input": 1000, "output": 1000}}
        config = {"endpoints": {"main": main}, "rubrics": {"default": rubric(q=judge)}}
        with deploy(where, config, REWARDLINE_LOG_FORMAT="json") as deployment:
            deployment.start_workers("judge", "aggregator")
            exporter = deployment.spawn([*COMMAND, "metrics", "--port=0"], stderr=subprocess.PIPE)
            assert deployment.score([group(*scripts)], "--run=exp", in_process=True).returncode == 1

            with exporter.stderr as log:
                page = f"http://127.0.0.1:{json.loads(log.readline())['port']}/metrics"
            expected = {
                ("scores_total", "q", "scored"): 2,
                ("scores_total", "q", "rejected"): 1,
                ("judge_calls_total", "main", "200"): 2,
                ("judge_calls_total", "main", "400"): 1,
                ("judge_calls_total", "main", "429"): 1,
                ("judge_tokens_total", "main"): 200,
                ("judge_call_seconds_count", "main"): 2,
                ("score_seconds_count", "q"): 3,
                ("batch_seconds_count",): 1,
                ("run_tokens_total", "exp"): 200,
                ("run_cost_total", "exp"): pytest.approx(0.2),
                ("workers", "judge"): 1,
            }

            def scraped():
                found = samples(httpx.get(page, trust_env=False).text)
                return {key: found.get(key) for key in expected}

            with suppress(AssertionError):  # the comparison below says what differs
                eventually(lambda: scraped() == expected)
            assert scraped() == expected

            retried = deployment.call("retry", "exp", "--config=rewards.yaml")
            assert retried.returncode == 0 and "all are scored" in retried.stdout
            assert deployment.sql("SELECT reward FROM rollout_rewards ORDER BY position") == [
                (1,),
                (0,),
                (1,),
            ]
            assert len(endpoint.calls) == 5

            lines = [
                json.loads(line) for line in (deployment.folder / "workers.log").read_text().splitlines()
            ]
            assert {line["queue"] for line in lines if "is ready" in line["message"]} == {
                "judge",
                "aggregator",
            }
            exporter.terminate()
            assert exporter.wait() == 0
