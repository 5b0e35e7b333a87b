"""Named in VERL_USE_EXTERNAL_MODULES, this gives verl the trainer modes `rewardline_sync`,
`rewardline_colocate_async` and `rewardline_separate_async`. See docs/trainers/verl.md."""

import rewardline.trainers.verl  # noqa: F401  (it registers the estimator)
from rewardline._pipeline.trainers.verl.modes import register_modes as _register_modes

__all__: list[str] = []

_register_modes()
