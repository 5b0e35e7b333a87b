"""Where things are, from the environment."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sqlalchemy import URL


@dataclass(frozen=True)
class Settings:
    home: Path
    database_url: str = field(repr=False)
    broker_url: str | None = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        home = Path(os.environ.get("REWARDLINE_HOME") or ".rewardline").expanduser().resolve()
        default_database = URL.create("sqlite", database=str(home / "rewardline.db")).render_as_string()
        return cls(
            home,
            os.environ.get("REWARDLINE_DATABASE_URL") or default_database,
            os.environ.get("REWARDLINE_BROKER_URL") or None,
        )

    def environment(self) -> dict[str, str]:
        """The environment in which a child process finds the same settings."""
        return os.environ | {
            "REWARDLINE_HOME": str(self.home),
            "REWARDLINE_DATABASE_URL": self.database_url,
            "REWARDLINE_BROKER_URL": self.broker_url or "",
        }
