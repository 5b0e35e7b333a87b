from pathlib import Path

import pytest

from rewardline import ConfigError, InputError
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.config.setups import setup_id
from rewardline._pipeline.scoring.groups import check_group
from rewardline._pipeline.trainers.compatibility import RubricRouter, TrainerCapabilities

RULE = {"components": {"a": {"type": "math"}}}
RUBRICS = {"math": RULE, "code": RULE, "unrouted": RULE | {"advantage": {"estimator": "gdpo"}}}
ROUTES = {
    "field": "data_source",
    "rubrics": {"code_math": "math", "code*": "code", 7: "math", "a[1]": "code"},
}
CONFIG = load_config({"rubrics": RUBRICS, "routes": ROUTES})
TRAINER = TrainerCapabilities("a trainer", holds="batch", masks=True)


def routed(defaults=None, **fields):
    given = {"prompt": "p", "completions": ["c"], **fields}
    return check_group(given, defaults or {}, CONFIG.sections.rubrics, CONFIG.sections.routes).rubric


@pytest.mark.parametrize(
    ("value", "rubric"),
    [("code_math", "math"), ("code/x", "code"), (7, "math"), (7.0, "math"), ("a[1]", "code")],
)
def test_the_first_match_wins_for_a_group_and_for_a_trainers_row(value, rubric):
    router = RubricRouter(TRAINER, CONFIG.sections.rubrics, routes=CONFIG.sections.routes)
    row = {"data_source": value}
    assert {
        routed(**row),
        routed(metadata=row),
        router.rubric_for(row),
        router.rubric_for({"label": row}),
    } == {rubric}


def test_a_rubric_that_is_named_wins():
    assert routed(rubric="unrouted", data_source="code") == routed({"rubric": "unrouted"}) == "unrouted"
    router = RubricRouter(TRAINER, CONFIG.sections.rubrics, rubric="math", routes=CONFIG.sections.routes)
    assert router.rubric_for({"data_source": "code"}) == "math"


def test_no_match_is_an_error():
    with pytest.raises(InputError, match="no rubric is for `data_source` 'Code', only for code_math, code"):
        routed(data_source="Code")
    with pytest.raises(InputError, match="has no `data_source`, only source"):
        routed(source="code")
    with pytest.raises(ConfigError, match=r"routes\.rubrics\.x: `rubrics` defines no 'y'"):
        load_config({"rubrics": RUBRICS, "routes": ROUTES | {"rubrics": {"x": "y"}}})


def test_the_same_workers_serve_a_file_with_routes():
    assert setup_id(CONFIG, Path()) == setup_id(load_config({"rubrics": RUBRICS}), Path())
