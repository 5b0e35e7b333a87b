"""One reading of a Redis URL. Celery, Flower and redis-py each have their own, and their own defaults."""

import os
from typing import Any
from urllib.parse import unquote

from rewardline._pipeline.common.errors import ConfigError

_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_CHOICES: dict[str, dict[str, Any]] = {
    "ssl_cert_reqs": {"required": "required", "optional": "optional", "none": "none"},
    "ssl_check_hostname": {"true": True, "false": False},
}


def split_tls(url: str) -> tuple[str, dict[str, Any]]:
    """The URL without its options, and redis-py's keywords for TLS, if it uses that."""
    if url.startswith("redis+socket://"):
        return url, {}
    bare, _, query = url.partition("?")
    if not url.startswith("rediss://"):
        if query:
            raise _refused("takes options only with rediss://, and a ? in a password is written %3F")
        return bare, {}
    tls = dict(map(_option, filter(None, query.split("&"))))
    verified = tls.setdefault("ssl_cert_reqs", "required") != "none"
    tls["ssl_check_hostname"] = verified and tls.get("ssl_check_hostname", True)
    return bare, tls


def _option(pair: str) -> tuple[str, Any]:
    key, _, value = map(unquote, pair.partition("="))
    if key in _FILES:
        if not os.path.isfile(value):
            raise _refused(f"`{key}`: there is no file {os.path.abspath(value)!r}")
        return key, value
    if key not in _CHOICES:  # not quoted: it may be the end of a password
        raise _refused(f"its options can be {', '.join([*_FILES, *_CHOICES])}")
    choice = value.lower().removeprefix("cert_")  # Celery's own spelling is CERT_REQUIRED
    if choice not in _CHOICES[key]:
        raise _refused(f"`{key}` should be one of {', '.join(_CHOICES[key])}")
    return key, _CHOICES[key][choice]


def _refused(problem: str) -> ConfigError:
    return ConfigError(f"REWARDLINE_BROKER_URL: {problem}")
