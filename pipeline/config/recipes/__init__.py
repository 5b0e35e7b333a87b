"""Rubrics that ship, with their judge's endpoints taken from the variables that QReward uses."""

import os
from importlib.resources import files
from typing import Any

import yaml

from rewardline._pipeline.common.errors import ConfigError

RECIPES = ("fapo", "qreward", "rule_then_judge")
DEFAULT_MODEL = "DeepSeek-R1"


def recipe_text(name: str) -> str:
    """A whole configuration file. It names the variables that hold keys, never the keys."""
    if name not in RECIPES:
        raise ConfigError(f"there is no recipe '{name}'; choose from {', '.join(RECIPES)}")
    endpoints = _endpoints(f"recipe:{name}")
    rubrics = files(__name__).joinpath(f"{name}.yaml").read_text("utf-8")
    rubrics = rubrics.replace("endpoints: [main]", f"endpoints: [{', '.join(endpoints)}]")
    return f"{yaml.safe_dump({'endpoints': endpoints}, sort_keys=False)}\n{rubrics}"


def _endpoints(source: str) -> dict[str, dict[str, Any]]:
    base = os.environ.get("OPENAI_API_BASE", "").strip()
    if not base:
        raise ConfigError(
            f"{source}: set OPENAI_API_BASE to the judge's URL, such as http://localhost:8000/v1"
        )
    concurrency = os.environ.get("JUDGE_MAX_CONCURRENT", "").strip() or "64"
    if not concurrency.isdecimal() or not int(concurrency):
        raise ConfigError(f"{source}: JUDGE_MAX_CONCURRENT should be a whole number, 1 or more")
    urls, keys = _listed("JUDGE_EXTRA_URLS"), _listed("JUDGE_EXTRA_KEYS")
    if keys and len(keys) != len(urls):
        raise ConfigError(f"{source}: JUDGE_EXTRA_KEYS has {len(keys)} keys for {len(urls)} JUDGE_EXTRA_URLS")

    shared = {
        "model": os.environ.get("JUDGE_MODEL", "").strip() or DEFAULT_MODEL,
        "max_concurrency": int(concurrency),
    }
    shared["timeout"] = 300  # reasoning models take minutes
    if os.environ.get("OPENAI_API_KEY", "").strip():
        shared["api_key_env"] = "OPENAI_API_KEY"
    endpoints = {"main": {"url": base, **shared}}
    for index, url in enumerate(urls):
        own_key = {"api_key_env": f"JUDGE_EXTRA_KEYS[{index}]"} if keys else {}
        endpoints[f"extra_{index + 1}"] = {"url": url, **shared, **own_key}
    return endpoints


def _listed(variable: str) -> list[str]:
    return [entry.strip() for entry in os.environ.get(variable, "").split(",") if entry.strip()]
