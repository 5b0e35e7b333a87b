import pytest

from ops.harness.scripted_endpoint import chat
from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._workers.endpoints.errors import EndpointError
from rewardline._workers.endpoints.providers import CallOptions, address, headers, read_reply, request_body

MESSAGES = [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]
AZURE = "https://mine.openai.azure.com/openai/deployments/j"


def endpoint(url, **keys):
    return Endpoint(url=url, model="m", api_key_env="JUDGE_KEY", **keys)


@pytest.mark.parametrize(
    ("url", "called", "key_header", "cap", "form"),
    [
        (
            "https://api.openai.com/v1/",
            "https://api.openai.com/v1/chat/completions",
            "authorization",
            "max_completion_tokens",
            "json_schema",
        ),
        (
            f"{AZURE}?api-version=1",
            f"{AZURE}/chat/completions?api-version=1",
            "api-key",
            "max_completion_tokens",
            "json_schema",
        ),
        (
            "https://api.deepseek.com",
            "https://api.deepseek.com/chat/completions",
            "authorization",
            "max_tokens",
            "json_object",
        ),
        (
            "http://localhost/v1/chat/completions",
            "http://localhost/v1/chat/completions",
            "authorization",
            "max_tokens",
            "json_schema",
        ),
        (
            "https://api.anthropic.com",
            "https://api.anthropic.com/v1/messages",
            "x-api-key",
            "max_tokens",
            None,
        ),
    ],
)
@pytest.mark.parametrize("given_cap", ["max_tokens", "max_completion_tokens"])
def test_each_provider_is_asked_in_its_own_spelling(
    monkeypatch, url, called, key_header, cap, form, given_cap
):
    monkeypatch.setenv("JUDGE_KEY", "k\n")
    body = request_body(endpoint(url), CallOptions({given_cap: 9}, {"type": "object"}), MESSAGES, 0)
    assert address(endpoint(url)) == called
    assert headers(endpoint(url))[key_header] in ("k", "Bearer k")
    assert {key: value for key, value in body.items() if key.startswith("max_")} == {cap: 9}
    assert body.get("response_format", {}).get("type") == form


def test_an_endpoints_params_win_and_each_sample_has_its_own_seed():
    router = endpoint("https://openrouter.ai/api/v1", params={"temperature": 1})
    body = request_body(router, CallOptions({"temperature": 0, "seed": 5}, logprobs=True), MESSAGES, 2)
    assert (body["temperature"], body["seed"], body["logprobs"]) == (1, 7, True)
    assert body["provider"] == {"require_parameters": True}


def test_reasoning_fields_are_not_the_reply_but_their_tokens_count():
    message = {"content": None, "reasoning_content": "Score: 10"}
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 500}
    reply = read_reply(endpoint("http://localhost"), {"choices": [{"message": message}], "usage": usage})
    assert (reply.text, reply.input_tokens, reply.output_tokens) == ("", 10, 490)


@pytest.mark.parametrize(
    "body",
    ["\n\n", {}, {"choices": []}, {"choices": [{}]}, chat("Score: 1", "abort")[1], chat("", "error")[1]],
)
def test_a_200_without_a_completion_is_a_fault(body):
    with pytest.raises(EndpointError):
        read_reply(endpoint("http://localhost"), body)


@pytest.mark.parametrize("finish", ["content_filter", "content_filter: RECITATION", "SAFETY", "sensitive"])
@pytest.mark.parametrize("message", [{}, {"message": None}, {"message": {"content": "Score: 9"}}])
def test_a_blocked_reply_is_a_refusal_and_no_outage(finish, message):
    reply = read_reply(endpoint("http://localhost"), {"choices": [{"finish_reason": finish, **message}]})
    assert finish in reply.refusal


def test_dashscope_is_asked_for_no_more_logprobs_than_it_allows():
    body = request_body(
        endpoint("http://localhost", provider="dashscope"), CallOptions(logprobs=True), MESSAGES, 0
    )
    assert body["top_logprobs"] == 5


def test_anthropics_cache_reads_are_part_of_the_input():
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    reply = read_reply(endpoint("http://localhost", provider="anthropic"), {"content": [], "usage": usage})
    assert (reply.input_tokens, reply.cached_tokens) == (100, 90)


@pytest.mark.parametrize(
    ("fields", "finish"),
    [
        ({"stop_reason": "max_tokens"}, "max_tokens"),
        ({"finish_details": {"type": "max_tokens"}}, "max_tokens"),
        ({"stop_reason": "end_turn"}, None),
        ({"stop_reason": 128009}, None),
        ({"finish_reason": "stop", "stop_reason": "</score>"}, "stop"),
    ],
)
def test_a_missing_finish_reason_is_looked_for_in_other_fields(fields, finish):
    choice = {"message": {"content": "Score: 1"}, "finish_reason": None, **fields}
    assert read_reply(endpoint("http://localhost"), {"choices": [choice]}).finish == finish
