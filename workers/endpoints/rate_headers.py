"""What an endpoint's headers say of when to call again, and of its limits."""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

LONGEST_WAIT_SECONDS = 3600
NEARLY_SPENT = 0.1

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_LIMIT_HEADERS = [
    *((f"x-ratelimit-{{}}-{unit}", unit) for unit in ("requests", "tokens")),
    *(
        (f"anthropic-ratelimit-{unit}-{{}}", unit)
        for unit in ("requests", "tokens", "input-tokens", "output-tokens")
    ),
]
_LIMITS = {name.format("limit") for name, _ in _LIMIT_HEADERS}


def retry_after(headers: Mapping[str, str]) -> float | None:
    milliseconds = _number(headers.get("retry-after-ms"))
    seconds = (
        seconds_until(headers.get("retry-after"), headers) if milliseconds is None else milliseconds / 1000
    )
    return None if seconds is None else min(max(0, seconds), LONGEST_WAIT_SECONDS)


def seconds_until(text: str | None, headers: Mapping[str, str]) -> float | None:
    """From a number of seconds, a duration such as `6m0s`, an HTTP date or an RFC 3339 time."""
    if not text:
        return None
    if (seconds := _number(text)) is not None:
        return seconds
    if not _DURATION_PART.sub("", text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in _DURATION_PART.findall(text))
    moment = _moment(text)
    # By the server's own clock where it gives it, since ours may be off.
    return None if moment is None else moment - (_moment(headers.get("date", "")) or time.time())


def sustainable_rate(headers: Mapping[str, str], spent: Mapping[str, int]) -> float | None:
    """Calls like this one a second, once a quota is nearly spent. Until then a burst does no harm."""
    if headers.keys().isdisjoint(_LIMITS):
        return None
    rates = []
    for name, unit in _LIMIT_HEADERS:
        limit = _number(headers.get(name.format("limit")))
        if not limit or limit < 0:  # Azure may say 0 or -1
            continue
        remaining = _number(headers.get(name.format("remaining")))
        if remaining is not None and 0 <= remaining <= NEARLY_SPENT * limit and spent.get(unit):
            # The reset is when the quota is full again, which gives its refill rate whatever its period.
            reset = seconds_until(headers.get(name.format("reset")), headers)
            refill = (limit - remaining) / reset if reset and reset > 0 else limit / 60
            rates.append(refill / spent[unit])
    return min(rates, default=None)


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _moment(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text) if text[:1].isdigit() else parsedate_to_datetime(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
