import json

import pytest

from rewardline._pipeline.common.fast_json import fast_json
from rewardline._pipeline.common.json_values import DEEPEST_NESTING, to_json

DEEP = json.loads("[" * DEEPEST_NESTING + "]" * DEEPEST_NESTING)
ODD = [10**4000, -(2**64), float("nan"), float("-inf"), -0.0, 1e22, 5e-324, 0.1 + 0.2, 1.0, "a\ud800", DEEP]


@pytest.mark.parametrize("value", [*ODD, {1: (True, None)}], ids=lambda value: type(value).__name__)
def test_odd_values_read_back_as_from_the_standard_library(value):
    assert repr(json.loads(fast_json({"key": [value]}))) == repr(json.loads(to_json({"key": [value]})))


def test_text_is_spelled_the_same_so_that_it_can_be_searched():
    text = "".join(map(chr, [*range(0x3000), 0x1F600]))
    assert fast_json(text) == to_json(text)
