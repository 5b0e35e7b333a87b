"""Callers' numbers, checked."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rewardline._pipeline.common.errors import InputError

Floats = NDArray[np.float64]


def finite(name: str, value: Any) -> float:
    try:
        number = math.nan if isinstance(value, str | bool) else float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):  # the last from a tensor of several numbers
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name}: should be a finite number")
    return number


def whole(name: str, value: Any) -> int:
    if not (number := finite(name, value)).is_integer():
        raise InputError(f"{name}: should be a whole number")
    return int(number)


def array(name: str, values: Any, dimensions: int = 1) -> Floats:
    """A copy. Tensors may be on any device."""
    shape = "a list of numbers" if dimensions == 1 else "vectors of numbers, all of one length"
    try:
        copy = np.array(_on_host(values), dtype=np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise InputError(f"{name}: should be {shape}") from None
    if copy.ndim != dimensions or 0 in copy.shape[1:]:
        raise InputError(f"{name}: should be {shape}")
    if not np.isfinite(copy).all():
        raise InputError(f"{name}: holds a value that is not a finite number")
    return copy


def _on_host(values: Any) -> Any:
    return values.detach().cpu().double().numpy() if hasattr(values, "detach") else values
