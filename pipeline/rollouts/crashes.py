"""What is kept of an exception in a user's code."""

import traceback
from pathlib import Path

from rewardline._pipeline.common.errors import first_line
from rewardline._pipeline.common.json_values import shortened
from rewardline._pipeline.rollouts.function_sources import is_installed
from rewardline._pipeline.rollouts.functions import LONGEST_VALUE
from rewardline._pipeline.rollouts.types import Failure, Outcome

LONGEST_MESSAGE = 300  # so that the place fits in a stored error

_OURS = ("rewardline._", "importlib", "_frozen_importlib")


def described(error: BaseException) -> str:
    """With the last line of the user's own that ran, or else the library's line that raised."""
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _is_ours(frame.f_globals)
    ]
    users = [
        each for each in places if not (is_installed(each[0]) or each[0].startswith(("<frozen", "<string")))
    ]
    place = "".join(f" ({Path(file).name}:{line})" for file, line in (users or places)[-1:])
    try:
        return f"{type(error).__name__}: {shortened(first_line(error), LONGEST_MESSAGE)}{place}"
    except Exception:  # from its own __str__
        return f"{type(error).__name__}{place}"


def crashed(error: BaseException) -> Outcome:
    """Its `detail` is the traceback, from the first frame that is not ours."""
    frames = error.__traceback__
    while frames and frames.tb_next and _is_ours(frames.tb_frame.f_globals):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    return Outcome(Failure("crash", described(error)), shortened("".join(lines), LONGEST_VALUE))


def _is_ours(module: dict[str, object]) -> bool:
    return str(getattr(module.get("__spec__"), "name", "")).startswith(_OURS)
