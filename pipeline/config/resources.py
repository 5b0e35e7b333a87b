"""Endpoints, models and functions: what only workers may resolve."""

import os
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from pipeline.config.base import Seconds, Section


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should start with http:// or https:// and a host")
    if parts.username or parts.password:
        raise ValueError("may not hold a password; name a variable in `api_key_env`")
    return url


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("should be the name of an environment variable, not the key itself")
    return name


def _function(target: str) -> str:
    if not re.fullmatch(r".+:[^\W\d][\w.]*", target):
        raise ValueError("should look like my_rewards.py:name or package.module:name")
    return target


FunctionTarget = Annotated[str, AfterValidator(_function)]


class Endpoint(Section):
    url: Annotated[str, AfterValidator(_url)]
    model: str
    api_key_env: Annotated[str, AfterValidator(_variable)] | None = None
    version: str | None = None
    weight: float = Field(1, gt=0)
    requests_per_second: float | None = Field(None, gt=0)
    requests_per_minute: float | None = Field(None, gt=0)
    tokens_per_minute: float | None = Field(None, gt=0)
    max_concurrency: int = Field(64, gt=0)
    timeout: Seconds = 60

    def api_key(self) -> str:
        return os.environ.get(self.api_key_env, "").strip() if self.api_key_env else ""


class Model(Section):
    path: str = Field(min_length=1)
    engine: Literal["torch"] = "torch"
    version: str | None = None
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    max_length: int | None = Field(None, ge=8)
    batch_tokens: int | None = Field(None, gt=0)
