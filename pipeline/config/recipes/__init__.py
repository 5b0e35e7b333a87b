"""Rubrics that ship, with their judge's endpoints taken from the variables that QReward uses."""

import os
import re
from importlib.resources import files
from typing import Any

import yaml

from rewardline._pipeline.common.errors import ConfigError

RECIPES = ("fapo", "mixed", "qreward", "rule_then_judge", "search_qa")
DEFAULT_MODEL = "DeepSeek-R1"

# What a recipe can do without, if no judge is set.
_WITH_A_JUDGE = re.compile(r"^ *# with a judge\n(.*?)^ *# end\n", re.MULTILINE | re.DOTALL)


def recipe_text(name: str) -> str:
    """A whole configuration file. It names the variables that hold keys, never the keys."""
    if name not in RECIPES:
        raise ConfigError(f"there is no recipe '{name}'; choose from {', '.join(RECIPES)}")
    source, rubrics = f"recipe:{name}", files(__name__).joinpath(f"{name}.yaml").read_text("utf-8")
    if name == "fapo":
        rubrics = _with_overlong_penalty(source, rubrics)
    if _WITH_A_JUDGE.search(rubrics) and not os.environ.get("OPENAI_API_BASE", "").strip():
        return _WITH_A_JUDGE.sub("", rubrics)
    endpoints = _endpoints(source)
    rubrics = _WITH_A_JUDGE.sub(r"\1", rubrics).replace(
        "endpoints: [main]", f"endpoints: [{', '.join(endpoints)}]"
    )
    return f"{yaml.safe_dump({'endpoints': endpoints}, sort_keys=False)}\n{rubrics}"


def _with_overlong_penalty(source: str, rubrics: str) -> str:
    if not (limit := _count(source, "FAPO_MAX_RESPONSE_LENGTH", 0)):
        return rubrics
    if (buffer := _count(source, "FAPO_OVERLONG_BUFFER", 4096)) > limit:
        raise ConfigError(f"{source}: FAPO_OVERLONG_BUFFER, {buffer}, exceeds FAPO_MAX_RESPONSE_LENGTH")
    overlong = f"      overlong: {{type: length, limit: {limit}, buffer: {buffer}}}\n"
    return rubrics.replace("      flawed:\n", f"{overlong}      flawed:\n").replace(
        "* flawed\n", "* flawed + overlong\n"
    )


def _count(source: str, variable: str, default: int) -> int:
    stated = os.environ.get(variable, "").strip()
    if stated and not (stated.isdecimal() and int(stated)):
        raise ConfigError(f"{source}: {variable} should be a whole number, 1 or more")
    return int(stated or default)


def _endpoints(source: str) -> dict[str, dict[str, Any]]:
    base = os.environ.get("OPENAI_API_BASE", "").strip()
    if not base:
        raise ConfigError(
            f"{source}: set OPENAI_API_BASE to the judge's URL, such as http://localhost:8000/v1"
        )
    urls, keys = _listed("JUDGE_EXTRA_URLS"), _listed("JUDGE_EXTRA_KEYS")
    if keys and len(keys) != len(urls):
        raise ConfigError(f"{source}: JUDGE_EXTRA_KEYS has {len(keys)} keys for {len(urls)} JUDGE_EXTRA_URLS")

    shared = {
        "model": os.environ.get("JUDGE_MODEL", "").strip() or DEFAULT_MODEL,
        "max_concurrency": _count(source, "JUDGE_MAX_CONCURRENT", 64),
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
