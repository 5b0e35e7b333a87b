"""The trainers' versions that the adapters were tried with, and those known to give wrong numbers."""

import logging
import sys
from dataclasses import dataclass
from importlib import metadata

from packaging.version import InvalidVersion, Version

from rewardline._pipeline.common.errors import ConfigError

log = logging.getLogger("rewardline")


@dataclass(frozen=True)
class Versions:
    name: str
    tried: tuple[str, ...]
    wrong_before: str | None = None
    fault: str = ""


# By package. A version is tried when the adapter's tests have passed with that version's own code.
TRAINERS = {
    "areal": Versions("AReaL", ("1.0.4", "2.0.0")),
    "roll": Versions("ROLL", ("0.3.0",)),
    "slime": Versions(
        "slime", ("0.3.1",), "0.3.1", "does not tell us the step, so every rollout would be stored as step 0"
    ),
    "trl": Versions("TRL", ("1.6.0", "1.20.0"), "1.6", "trains on a masked rollout as if its reward were 0"),
    "verl": Versions("verl", ("0.9.1",)),
}


def check_version(package: str) -> None:
    """Refuses a version that is known to be wrong, and warns of one not tried. It imports no trainer."""
    known, version = TRAINERS[package], _version_of(package)
    if version is None and package not in sys.modules:
        return  # the adapter is being called without its trainer
    if version and known.wrong_before and version < Version(known.wrong_before):
        raise ConfigError(
            f"{known.name} {version} {known.fault}; install {package} {known.wrong_before} or later"
        )
    if version is None or Version(version.public) not in map(Version, known.tried):
        log.warning(
            "rewardline has been tried with %s %s, and this is %s; compare the first step's advantages in "
            "the trainer with those of `rewardline show`",
            *(known.name, " and ".join(known.tried), version or "a copy that states no version"),
        )


def _version_of(package: str) -> Version | None:
    """The imported copy comes first, since a checkout on the path hides an installed one."""
    try:
        return Version(getattr(sys.modules.get(package), "__version__", None) or metadata.version(package))
    except (metadata.PackageNotFoundError, InvalidVersion):
        return None
