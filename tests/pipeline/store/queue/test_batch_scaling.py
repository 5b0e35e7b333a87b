import uuid

import pytest

from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.queue import submit
from tests.support.operated_store import FUNCTION, checked


@pytest.mark.parametrize(("batch_norm", "small"), [(True, 0.012241), ("rubric", 0.697246)])
def test_rubrics_with_the_same_advantage_are_scaled_together(store, batch_norm, small):
    advantage = {"estimator": "dr_grpo", "batch_norm": batch_norm}
    rubrics = {name: Rubric(components={name: FUNCTION}, advantage=advantage) for name in ("a", "b")}
    groups = [checked("close", "0.50", "0.51", rubric="a"), checked("far", "0", "1", rubric="b")]
    batch = submit.Submission(uuid.uuid4().hex, "run", "content", 2)
    store.do(submit.resume, batch, True)
    store.do(submit.add_part, batch, 0, groups, rubrics)
    store.work(lambda _, completion: float(completion))
    assert store.results(batch.id)[0].advantages == pytest.approx([-small, small], abs=1e-5)
