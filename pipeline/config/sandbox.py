"""Where code workers run programs."""

from typing import Literal

from pydantic import Field

from rewardline._pipeline.common.sections import Section


class Sandbox(Section):
    isolation: Literal["auto", "landlock", "bubblewrap", "none"] = "auto"
    python: str | None = Field(None, min_length=1)
    processes: int | None = Field(None, gt=0, le=1024)
