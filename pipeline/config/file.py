"""The whole configuration file."""

import os
import pickle
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.common.json_values import content_hash
from rewardline._pipeline.common.sections import KeyProblem, Name, Section, added
from rewardline._pipeline.common.validation import KeyPath, dotted
from rewardline._pipeline.components.base import Component
from rewardline._pipeline.config.endpoints import Budget, Endpoint, FunctionTarget
from rewardline._pipeline.config.models import Model
from rewardline._pipeline.config.routes import Routes
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.config.sandbox import Sandbox
from rewardline._pipeline.rollouts.function_sources import INLINE, FunctionSource, read_function


class Sections(Section):
    endpoints: dict[Name, Endpoint] = {}
    models: dict[Name, Model] = {}
    functions: dict[Name, FunctionTarget] = {}
    budget: Budget | None = None
    max_backlog: int = Field(250_000, gt=0, lt=2**31)
    rubrics: dict[str, Rubric] = Field(min_length=1)
    routes: Routes | None = added(None)
    sandbox: Sandbox = added(Sandbox())

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        for name, model in self.models.items():
            if absent := [each for each in model.endpoints or [] if each not in self.endpoints]:
                raise KeyProblem(["models", name, "endpoints"], f"`endpoints` defines no '{absent[0]}'")
            if unnamed := [each for each in model.endpoints or [] if not self.endpoints[each].model]:
                raise KeyProblem(["endpoints", unnamed[0], "model"], f"is required, since it serves '{name}'")
            if model.task == "generate" and name in self.endpoints:
                raise KeyProblem(
                    ["models", name], "judges name it as an endpoint, and `endpoints` has that name too"
                )
        for pattern, name in self.routes.rubrics.items() if self.routes else ():
            if name not in self.rubrics:
                raise KeyProblem(["routes", "rubrics", pattern], f"`rubrics` defines no '{name}'")
        for rubric_name, rubric in self.rubrics.items():
            for name, component in rubric.components.items():
                for key, problem in component.unsupplied(self):
                    raise KeyProblem(["rubrics", rubric_name, "components", name, key], problem)
        return self

    @model_validator(mode="after")
    def _cost_can_be_counted(self) -> Self:
        for name, endpoint in self.endpoints.items():
            priced = endpoint.price or endpoint.provider == "openrouter" or name not in self.judge_endpoints
            if self.budget and self.budget.cost and endpoint.model and not priced:
                raise KeyProblem(["endpoints", name], "needs a `price`, since the budget is in money")
        return self

    @property
    def component_queues(self) -> set[str]:
        return {each.queue for rubric in self.rubrics.values() for each in rubric.components.values()}

    @cached_property
    def judge_endpoints(self) -> dict[str, Endpoint]:
        """What the judge worker calls: endpoints that serve no reward model, and generative models."""
        taken = {name for model in self.models.values() for name in model.endpoints or []}
        generative = {
            name: model.as_endpoint(name) for name, model in self.models.items() if model.task == "generate"
        }
        return {name: each for name, each in self.endpoints.items() if name not in taken} | generative


@dataclass(frozen=True)
class Config:
    """The sections, and where they came from."""

    sections: Sections
    source: str
    folder: Path
    lines: dict[str, int] = field(default_factory=dict)
    sources: dict[str, FunctionSource] = field(default_factory=dict, compare=False)
    """Read when first needed, since a client of shared workers need not have the files."""

    @property
    def file(self) -> str | None:
        """The absolute path of the file that it was read from, if any."""
        return str(self.folder / Path(self.source).name) if self.lines else None

    def function_sources(self) -> dict[str, FunctionSource]:
        """Their code as it was at the first call."""
        for name, target in self.sections.functions.items():
            if name not in self.sources:
                self.sources[name] = read_function(target, self.folder)
        return self.sources

    def function_fingerprint(self, name: str) -> str:
        """What each of its scores records."""
        return f"{name}@{self.function_sources()[name].version}"

    def snapshot(self) -> dict[str, Any]:
        """With the functions' code. Only a file of this user's own may hold it."""
        return {
            "sections": self.sections.model_dump(mode="json"),
            "source": self.source,
            "folder": str(self.folder),
            "lines": self.lines,
            "sources": b64encode(pickle.dumps(self.function_sources())).decode(),
        }

    @classmethod
    def from_snapshot(cls, saved: Mapping[str, Any]) -> Self:
        sections, sources = (
            Sections.model_validate(saved["sections"]),
            pickle.loads(b64decode(saved["sources"])),
        )
        return cls(sections, saved["source"], Path(saved["folder"]), saved["lines"], sources)

    def error(self, path: KeyPath, problem: str) -> ConfigError:
        return ConfigError(located(self.source, self.lines, path, problem))

    def components(self) -> Iterator[tuple[KeyPath, str, Component]]:
        for rubric_name, rubric in self.sections.rubrics.items():
            for name, component in rubric.components.items():
                yield ["rubrics", rubric_name, "components", name], name, component

    def model_path(self, name: str) -> str:
        """A folder relative to the file, or else a hub name."""
        path = self.sections.models[name].path
        folder = self.folder / Path(path).expanduser()
        return str(folder.resolve()) if folder.exists() or path.startswith((".", "~")) else path

    def require_api_keys(self, names: Collection[str] | None = None) -> None:
        """Of these endpoints and generative models, or of all."""
        for name, endpoint in (self.sections.endpoints | self.sections.judge_endpoints).items():
            if names is not None and name not in names:
                continue
            section = "endpoints" if name in self.sections.endpoints else "models"
            key, path = endpoint.api_key(), [section, name, "api_key_env"]
            if endpoint.api_key_env and not key:
                # A name that is not in capitals may be the key itself, pasted by mistake.
                shown = endpoint.api_key_env if endpoint.api_key_env.isupper() else "that it names"
                raise self.error(path, f"the environment variable {shown} is not set")
            if not (key.isascii() and key.isprintable()):
                raise self.error(path, f"{endpoint.api_key_env} holds characters that no API key has")
            for variable, secret in endpoint.header_secrets().items():
                if not (secret and secret.isascii() and secret.isprintable()):
                    problem = "holds characters that no header has" if secret else "is not set"
                    raise self.error(
                        [section, name, "headers"], f"the environment variable {variable} {problem}"
                    )

    def resource_fingerprints(self, home: Path) -> dict[str, str]:
        """What each name stands for, as far as that decides scores. Paths are relative to the home."""

        def placed(path: str) -> str:
            return os.path.relpath(path, home) if os.path.isabs(path) else path

        sections = self.sections
        return {
            **{
                f"endpoints.{name}": content_hash([each.model or each.url, each.version])
                for name, each in sections.judge_endpoints.items()
            },
            **{f"models.{name}": placed(self.model_path(name)) for name in sections.models},
            **{
                f"functions.{name}": INLINE if each.startswith(INLINE) else placed(str(self.folder / each))
                for name, each in sections.functions.items()
            },
            **{f"versions.{name}": each.version for name, each in self.function_sources().items()},
        }

    def replacing(self, old: "Config") -> Self:
        """With the rubrics of the old one too, since clients go on using them."""
        for path, name, component in old.components():
            for _, problem in component.unsupplied(self.sections):
                raise self.error([], f"{problem}, which `{name}` of the running rubric '{path[1]}' uses")
        ours = {each.hash for each in self.sections.rubrics.values()}
        kept = {
            f"{name} (running)": each for name, each in old.sections.rubrics.items() if each.hash not in ours
        }
        return replace(
            self, sections=self.sections.model_copy(update={"rubrics": self.sections.rubrics | kept})
        )


def located(source: str, lines: Mapping[str, int], path: KeyPath, problem: str) -> str:
    enclosing = (dotted(path[:length]) for length in range(len(path), 0, -1))
    line = next((f":{lines[key]}" for key in enclosing if key in lines), "")
    return ": ".join(part for part in (source + line, dotted(path), problem) if part)
