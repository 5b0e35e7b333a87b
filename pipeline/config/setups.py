"""A setup is all that workers take from a client's file and environment: its code, models and keys.

Clients whose setups agree on what a kind of worker uses can share that worker.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.worker_kinds import CODE_QUEUE, JUDGE_QUEUE, RULES_QUEUE, gpu_queue
from rewardline._pipeline.config.endpoints import Endpoint
from rewardline._pipeline.config.file import Config


def setup_id(config: Config, home: Path) -> str:
    """Its first half is of what decides scores. The second is of all, such as limits and keys."""
    queues = [RULES_QUEUE, JUDGE_QUEUE, CODE_QUEUE, *map(gpu_queue, sorted(config.sections.models))]
    workers = [worker_id(config, queue) for queue in queues]
    return f"{content_hash(config.resource_fingerprints(home))[:12]}-{content_hash(workers)[:12]}"


def score_alike(first: str | None, second: str | None) -> bool:
    """Whether two setups give the same scores, as far as is known."""
    return not (first and second) or scoring_part(first) == scoring_part(second)


def scoring_part(setup: str) -> str:
    return setup.partition("-")[0]


def worker_id(config: Config, queue: str) -> str:
    """Equal for two configurations exactly when one worker on this queue can serve both."""
    return f"{queue}-{content_hash(_used_by(config, queue))[:12]}"


def key_variables(config: Config) -> set[str]:
    endpoints = (config.sections.endpoints | config.sections.judge_endpoints).values()
    named = {each.api_key_env.partition("[")[0] for each in endpoints if each.api_key_env}
    return named.union(*(each.header_secrets() for each in endpoints), _named_by_functions(config))


def key_digests(config: Config) -> dict[str, str]:
    """Of those that are set. They tell whether two processes have the same keys, and no more."""
    return {name: content_hash(os.environ[name])[:6] for name in key_variables(config) & os.environ.keys()}


def _named_by_functions(config: Config) -> dict[str, str]:
    """The environment variables whose names stand in a function's own file, as its keys would."""
    codes = [
        code
        for source in config.function_sources().values()
        for code in [
            source.code or b"",
            *(each.code for each in source.files if source.target.startswith(f"{each.module}:")),
        ]
    ]
    names = {name.decode() for code in codes for name in re.findall(rb"[A-Z][A-Z0-9_]{2,}", code)}
    # In a pickle, the byte after a name may be a capital too.
    pickles = b"".join(each.code or b"" for each in config.function_sources().values() if each.is_inline)
    names.update(name[:-1].decode() for name in re.findall(rb"[A-Z][A-Z0-9_]{3,}", pickles))
    return {name: os.environ[name] for name in names if name in os.environ}


def _used_by(config: Config, queue: str) -> Any:
    sections = config.sections
    if queue == JUDGE_QUEUE:
        return _with_keys(sections.judge_endpoints.items())
    if queue in (RULES_QUEUE, CODE_QUEUE):
        sources = config.function_sources()
        functions = {name: [str(each.folder), each.target, each.version] for name, each in sources.items()}
        sandbox = sections.sandbox.model_dump(mode="json") if queue == CODE_QUEUE else None
        return [functions, _named_by_functions(config), sandbox]
    if queue.startswith(gpu_queue("")) and (model := sections.models.get(name := queue.partition(".")[2])):
        served_by = [(each, sections.endpoints[each]) for each in model.endpoints or []]
        endpoints = _with_keys([*served_by, (name, model.as_endpoint(name))])
        return [model.model_dump(mode="json"), config.model_path(name), endpoints]
    return None


def _with_keys(endpoints: Iterable[tuple[str, Endpoint]]) -> Any:
    return {
        name: [each.model_dump(mode="json"), each.api_key(), each.header_secrets()]
        for name, each in endpoints
    }
