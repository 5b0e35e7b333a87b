import pytest

from rewardline._workers.endpoints.errors import TOO_LONG, ErrorClass, sort_fault
from rewardline._workers.endpoints.rate_headers import retry_after, sustainable_rate


def error(**fields):
    return {"error": {"message": "said", **fields}}


DAILY = {"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}
MINUTE = {"violations": [{"quotaId": "GenerateRequestsPerMinutePerProject"}]}
SPEND_CAP = error(type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"})
IN_FLIGHT = error(metadata={"limit_source": "openrouter_in_flight_budget"})
DATE = {"date": "Fri, 25 Dec 2026 12:00:00 GMT"}


@pytest.mark.parametrize(
    ("provider", "status", "body", "headers", "sort"),
    [
        *(
            ("compatible", status, "<html>", {}, ErrorClass.TRANSIENT)
            for status in (408, 409, 500, 502, 503, 524, 529)
        ),
        *(("compatible", status, error(), {}, ErrorClass.BAD_REQUEST) for status in (400, 413, 422, 501)),
        *(("compatible", status, error(), {}, ErrorClass.FATAL) for status in (301, 401, 402, 403, 404)),
        ("openai", 429, error(code="rate_limit_exceeded"), {}, ErrorClass.OVERLOAD),
        (
            "openai",
            429,
            error(type="insufficient_quota", code="credit_balance_exhausted"),
            {},
            ErrorClass.FATAL,
        ),
        ("openai", 429, error(type="billing_not_active"), {}, ErrorClass.FATAL),
        ("openai", 429, error(message="Request too large for the model"), {}, ErrorClass.BAD_REQUEST),
        ("openai", 500, error(), {"x-should-retry": "false"}, ErrorClass.BAD_REQUEST),
        ("openai", 400, error(), {"x-should-retry": "true"}, ErrorClass.TRANSIENT),
        ("azure", 400, error(code="content_filter"), {}, ErrorClass.BAD_REQUEST),
        ("dashscope", 429, error(type="insufficient_quota"), {}, ErrorClass.OVERLOAD),
        ("dashscope", 400, error(code="Arrearage"), {}, ErrorClass.FATAL),
        ("dashscope", 400, error(code="DataInspectionFailed"), {}, ErrorClass.BAD_REQUEST),
        ("anthropic", 429, error(type="rate_limit_error"), {"retry-after": "3"}, ErrorClass.OVERLOAD),
        ("anthropic", 429, SPEND_CAP, {}, ErrorClass.FATAL),
        ("anthropic", 400, error(message="Your credit balance is too low"), {}, ErrorClass.FATAL),
        ("compatible", 429, [error(details=[MINUTE, {"retryDelay": "36s"}])], {}, ErrorClass.OVERLOAD),
        ("compatible", 429, [error(details=[DAILY, {"retryDelay": "36s"}])], {}, ErrorClass.FATAL),
        ("compatible", 400, [error(message="API key not valid.")], {}, ErrorClass.FATAL),
        (
            "compatible",
            400,
            {"object": "error", "message": "too long", "code": 400},
            {},
            ErrorClass.BAD_REQUEST,
        ),
        ("openrouter", 402, IN_FLIGHT, {"retry-after": "1"}, ErrorClass.OVERLOAD),
        ("openrouter", 402, IN_FLIGHT, {}, ErrorClass.FATAL),
        ("openrouter", 403, error(message="Your input was flagged"), {}, ErrorClass.BAD_REQUEST),
        ("openrouter", 200, error(code=502), {}, ErrorClass.TRANSIENT),
        ("openrouter", 200, error(code=429), {}, ErrorClass.OVERLOAD),
    ],
)
def test_a_fault_is_sorted_by_provider_status_and_body(provider, status, body, headers, sort):
    assert sort_fault(provider, status, headers, body).sort is sort


def test_a_request_that_an_error_quotes_does_not_put_the_endpoint_out():
    quoting = error(
        message="too long: 'my credit balance is low, and invalid_api_key'", code="context_length_exceeded"
    )
    assert sort_fault("compatible", 400, {}, quoting).sort is ErrorClass.BAD_REQUEST


def test_a_wait_in_the_body_counts():
    assert sort_fault("compatible", 429, {}, [error(details=[{"retryDelay": "36s"}])]).wait == 36


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after-ms": "soon", "retry-after": "1.5"}, 1.5),
        ({"retry-after": "Fri, 25 Dec 2026 12:00:30 GMT", **DATE}, 30),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "1e99"}, 3600),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "later"}, None),
        ({}, None),
    ],
)
def test_retry_after_in_all_its_forms(headers, seconds):
    assert retry_after(headers) == seconds


@pytest.mark.parametrize(
    ("name", "limit", "remaining", "reset", "rate"),
    [
        ("x-ratelimit-{}-requests", 600, 0, "1m0s", 10),
        ("x-ratelimit-{}-requests", 600, 0, None, 10),
        ("x-ratelimit-{}-requests", 600, 500, "10s", None),
        ("x-ratelimit-{}-requests", -1, 0, None, None),
        ("x-ratelimit-{}-tokens", 60_000, 0, "6m0s", 60_000 / 360 / 100),
        ("anthropic-ratelimit-output-tokens-{}", 6000, 0, "2026-12-25T12:01:00Z", 5),
    ],
)
def test_a_nearly_spent_quota_gives_its_rate(name, limit, remaining, reset, rate):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    headers = {name.format(key): str(value) for key, value in values.items() if value is not None}
    assert sustainable_rate(headers | DATE, {"requests": 1, "tokens": 100, "output-tokens": 20}) == rate


@pytest.mark.parametrize(
    ("status", "body", "too_long"),
    [
        (400, error(code="context_length_exceeded"), True),
        (400, error(type="exceed_context_size_error"), True),
        (400, error(message="prompt is too long: 210000 tokens > 200000 maximum"), True),
        (400, error(message="The input (900 tokens) is longer than the model's context length"), True),
        (400, error(message="The decoder prompt is longer than the maximum model length of 512."), True),
        (400, [error(message="The input token count (9) exceeds the maximum number of tokens")], True),
        (400, error(message="Range of input length should be [1, 30720]"), True),
        (429, error(message="Request too large for the model"), True),
        (413, "<html>", True),
        (400, error(message="temperature must be at most 2"), False),
        (400, error(message="Unexpected content: 'my prompt is too long'"), False),
    ],
)
def test_a_refusal_for_length_says_so(status, body, too_long):
    assert (TOO_LONG in str(sort_fault("compatible", status, {}, body))) is too_long
