"""`routes`: the rubric of a group that names none, chosen by its metadata."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from pydantic import Field

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.common.sections import Section
from rewardline._pipeline.rollouts.dataset_rows import column


class Routes(Section):
    field: str = Field(min_length=1)
    rubrics: dict[str, str] = Field(min_length=1)
    """By glob. The first that matches wins."""

    def rubric_for(self, metadata: Mapping[str, Any]) -> str:
        value = column(metadata, self.field)
        if value is None:
            others = ", ".join(str(key) for key in metadata if key != self.field)
            raise InputError(f"routes: the metadata has no `{self.field}`" + (others and f", only {others}"))
        if isinstance(value, list | dict):
            raise InputError(f"routes: `{self.field}` should be text, not a {type(value).__name__}")
        # A data frame writes 3.0 for 3 in a column that has gaps.
        text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for pattern, rubric in self.rubrics.items():
            if text == pattern or fnmatchcase(text, pattern):
                return rubric
        raise InputError(
            f"routes: no rubric is for `{self.field}` '{text:.200}', only for {', '.join(self.rubrics)}"
        )
