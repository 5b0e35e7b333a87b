"""QReward: a proxy for each endpoint behind its manager, under its `schedule` decorator."""

from qreward.client import OpenAIChatProxy, OpenAIChatProxyManager  # type: ignore[import-not-found]
from qreward.utils import schedule  # type: ignore[import-not-found]

from ops.benchmarks.judges.peers.harness import MODEL, RETRIES, Job, Judge, drive, read_score

UNLIMITED = 1_000_000  # in place of the proxy's default of 50 requests/s
STALL_HEDGE_SECONDS = 0.5
STALL_TIMEOUT_SECONDS = 0.75  # hedges wait until the load falls, so only a timeout frees a slot


def make_proxy(job: Job, url: str) -> OpenAIChatProxy:
    # It has no token limit, so one is turned into requests of the mean size.
    rate = job.requests_per_second or job.tokens_per_minute / 60 / job.mean_tokens
    return OpenAIChatProxy(
        url,
        api_key="unchecked",
        max_concurrent=job.in_flight,
        # A bucket of one, because a full bucket on top of the steady rate overruns the limit.
        rate_limiter_bucket_size=1 if rate else UNLIMITED,
        rate_limiter_bucket_period=1 / rate if rate else 1,
    )


def make_judge(job: Job) -> Judge:
    manager = OpenAIChatProxyManager()
    for url in job.urls:
        manager.add_proxy(url, make_proxy(job, url))
    url_of = {proxy: url for url, proxy in manager.proxies().items()}
    # The proxy's own retries wait 2 to 4 s and stay on one endpoint. Those of `schedule` do neither.
    call_once = OpenAIChatProxy.chat_completion.retry_with(stop=lambda _: True)
    timeout = STALL_TIMEOUT_SECONDS if job.stalls else 60

    async def attempt(messages: list[dict[str, str]]) -> float:
        proxy = manager.select_proxy()
        try:
            return read_score(await call_once(proxy, messages, MODEL, timeout=timeout))
        except Exception as error:
            if getattr(error, "status_code", None) in (429, 503) and len(manager.healthy_proxies()) > 1:
                manager.mark_unhealthy(url_of[proxy])
            raise

    # No `adaptive_limit`: this version computes a limit and never applies it.
    judge: Judge = schedule(
        retry_times=RETRIES,
        retry_interval=0.5 if job.throttled else 0.01,
        exception_types=Exception,
        hedged_request_time=STALL_HEDGE_SECONDS if job.stalls else 0,
        hedged_request_proportion=0.5,
        hedged_request_max_times=1,
    )(attempt)
    return judge


if __name__ == "__main__":
    drive(make_judge)
