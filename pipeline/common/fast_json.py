"""JSON that only a parser will read, several times as fast as the standard library writes it.

Values come back the same, huge integers and NaN included, but a float may be spelled otherwise: 1e-7 for
1e-07. So text that is hashed, or shown to a scorer, comes from `json_values`.
"""

from typing import Any

import pydantic_core

from rewardline._pipeline.common.json_values import to_json


def fast_json(value: Any) -> str:
    try:
        return pydantic_core.to_json(value).decode()
    except ValueError:  # a lone surrogate
        return to_json(value)
