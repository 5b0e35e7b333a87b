"""The log of a long-lived process: text, or one JSON object a line."""

import logging
import os
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from rewardline._pipeline.common.errors import ConfigError

# A library's error may quote the URL that it could not reach.
_PASSWORD = re.compile(r"""(://[^\s:/@"]*:)[^\s/"]+(?=@)|(?<=[?&])((?:password|token)=)[^\s&"\\]+""")


class _WithoutPasswords(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        return _PASSWORD.sub(r"\1\2***", super().format(record))


def configure_logging(**fields: str) -> None:
    """Log to standard error as the environment says. In JSON, every line carries `fields`."""
    level = _choice("REWARDLINE_LOG_LEVEL", "info", "debug", "warning", "error").upper()
    handler = _WithoutPasswords()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_json_formatter(fields) if logs_json() else text)
    ours = logging.getLogger("rewardline")
    ours.handlers.clear()
    ours.setLevel(level)
    # Libraries stay at warnings: below that, HTTP clients log URLs and headers.
    logging.basicConfig(handlers=[handler], level=max(ours.level, logging.WARNING), force=True)
    logging.captureWarnings(logs_json())


def logs_json() -> bool:
    return _choice("REWARDLINE_LOG_FORMAT", "text", "json") == "json"


def _choice(variable: str, default: str, *others: str) -> str:
    value = os.environ.get(variable, "").strip().lower() or default
    if value not in (default, *others):
        raise ConfigError(f"{variable}: should be one of {', '.join([default, *others])}")
    return value


def _json_formatter(fields: dict[str, str]) -> logging.Formatter:
    from pythonjsonlogger.json import JsonFormatter

    class Formatter(JsonFormatter):
        def add_fields(self, line: dict[str, Any], record: logging.LogRecord, more: dict[str, Any]) -> None:
            line["time"] = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            line.update(level=record.levelname.lower(), logger=record.name)
            super().add_fields(line, record, more)

    return Formatter(static_fields=fields, rename_fields={"exc_info": "traceback"})


@lru_cache(1024)
def warn_once(warning: str) -> None:
    logging.getLogger("rewardline").warning("%s", warning)
