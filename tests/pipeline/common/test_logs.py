import json
import logging
from datetime import datetime

import pytest

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.logs import configure_logging

log = logging.getLogger("rewardline")


@pytest.fixture(autouse=True)
def own_loggers(monkeypatch):
    levels = {logger: logger.level for logger in (log, logging.root)}
    for logger in levels:
        monkeypatch.setattr(logger, "handlers", [])
    yield
    for logger, level in levels.items():
        logger.setLevel(level)
    logging.captureWarnings(False)


def test_json_is_one_object_a_line_whatever_is_logged(monkeypatch, capsys):
    monkeypatch.setenv("REWARDLINE_LOG_FORMAT", "JSON")
    configure_logging(worker="rules-1")
    text = 'two\nlines\u2028 "\ud800'
    log.info("%s", text, extra={"run": "exp", "step": 3})
    log.error("raised", exc_info=ValueError("boom"))
    first, second = map(json.loads, capsys.readouterr().err.splitlines())
    assert datetime.fromisoformat(first.pop("time")).tzinfo
    common = {"logger": "rewardline", "worker": "rules-1"}
    assert first == {"level": "info", "message": text, "run": "exp", "step": 3, **common}
    assert "ValueError: boom" in second["traceback"]


@pytest.mark.parametrize("form", ["", "json"])
def test_no_level_lets_a_secret_through(monkeypatch, capsys, form):
    monkeypatch.setenv("REWARDLINE_LOG_FORMAT", form)
    monkeypatch.setenv("REWARDLINE_LOG_LEVEL", "debug")
    configure_logging()
    logging.getLogger("httpx").info("Authorization: Bearer s3cret")
    log.debug("redis://:s3cret@queue:6379/0 postgresql://me:s3@cret@db/x?password=s3cret /slime?token=s3cret")
    logged = capsys.readouterr().err
    assert "redis://:***@queue:6379/0" in logged and "cret" not in logged


def test_the_level_is_obeyed_and_a_wrong_value_is_named(monkeypatch, capsys):
    monkeypatch.setenv("REWARDLINE_LOG_LEVEL", "ERROR")
    configure_logging()
    log.warning("quiet")
    log.error("loud")
    assert capsys.readouterr().err.split()[2:] == ["ERROR", "loud"]
    monkeypatch.setenv("REWARDLINE_LOG_FORMAT", "xml")
    with pytest.raises(ConfigError, match="REWARDLINE_LOG_FORMAT: should be one of text, json"):
        configure_logging()
