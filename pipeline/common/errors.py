"""Errors whose message is all that a user needs: the command line prints it with no traceback."""


class RewardlineError(Exception):
    """Base of the errors that rewardline raises on purpose."""

    __module__ = "rewardline"


class ConfigError(RewardlineError, ValueError):
    """The configuration, or something that it names, cannot be used."""

    __module__ = "rewardline"


class InputError(RewardlineError, ValueError):
    """A group or rollout is malformed. Nothing was queued."""

    __module__ = "rewardline"


class RewardsDown(RewardlineError):
    """Everything has failed for three steps running. An adapter lets it stop the trainer."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), "") or type(error).__name__
