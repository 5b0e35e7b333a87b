"""LiteLLM's Router, with one deployment for each endpoint."""

import os
from contextlib import suppress
from typing import Any

from ops.benchmarks.judges.peers.harness import MODEL, RETRIES, Job, Judge, UnreadableReply, drive, read_score

# Its telemetry belongs to its proxy server, which is not used.
SETTINGS_READ_ON_IMPORT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
}
STALL_TIMEOUT_SECONDS = 2  # it has no hedging, and a shorter one cuts off calls that wait for its CPU


def deployment(job: Job, url: str) -> dict[str, Any]:
    limits = {"rpm": round(job.requests_per_second * 60), "tpm": round(job.tokens_per_minute)}
    # A little faster than `openai/`, which goes through OpenAI's SDK.
    parameters = {"model": f"hosted_vllm/{MODEL}", "api_base": url, "api_key": "unchecked"}
    return {
        "model_name": MODEL,
        "litellm_params": parameters | {name: limit for name, limit in limits.items() if limit},
    }


def make_judge(job: Job) -> Judge:
    os.environ.update(SETTINGS_READ_ON_IMPORT)
    import litellm  # type: ignore[import-not-found]

    litellm.suppress_debug_info = True
    stated = job.requests_per_second or job.tokens_per_minute
    # The Router backs off for seconds after a lone endpoint's error, so the loop below asks again at once.
    router_retries = job.throttled or len(job.urls) > 1
    # No `max_parallel_requests`: it refuses a call rather than queue it. The harness keeps that limit.
    router = litellm.Router(
        model_list=[deployment(job, url) for url in job.urls],
        routing_strategy="simple-shuffle",
        optional_pre_call_checks=["enforce_model_rate_limits"] if stated else None,
        num_retries=RETRIES if router_retries else 0,
        timeout=STALL_TIMEOUT_SECONDS if job.stalls else 60,
        disable_cooldowns=len(job.urls) == 1,
        allowed_fails=0,
        cooldown_time=600,
    )

    async def judge(messages: list[dict[str, str]]) -> float:
        for _ in range(RETRIES):
            with suppress(UnreadableReply, litellm.InternalServerError, litellm.Timeout):
                completion = await router.acompletion(model=MODEL, messages=messages)
                return read_score(completion.choices[0].message.content)
        raise RuntimeError(f"no verdict in {RETRIES} tries")

    return judge


if __name__ == "__main__":
    drive(make_judge)
