import pytest

from rewardline._pipeline.rollouts.types import Failure, Outcome
from rewardline._pipeline.store.rows.scores import score_row
from rewardline._workers.runtime.chunk import _add_times


@pytest.mark.parametrize(
    ("outcome", "total", "wait_and_work"),
    [
        pytest.param(Outcome(1.0, latency=2), 10, (8, 2), id="behind a rate limit after its claim"),
        pytest.param(Outcome(Failure("timeout", "slow")), 10, (4, 6), id="timed out"),
        pytest.param(Outcome(None), 10, (10, 0), id="stopped by its gate"),
        pytest.param(Outcome(1.0, latency=2), -50, (0, 2), id="from a submitter whose clock is ahead"),
    ],
)
def test_a_scores_time_is_divided_into_wait_and_work(outcome, total, wait_and_work):
    _add_times(row := score_row(1, "a", outcome.score, outcome), total, held=6)
    assert (row["wait_seconds"], row["work_seconds"]) == wait_and_work
