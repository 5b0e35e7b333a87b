"""The example in ops/examples/verl_allocation, under verl's real training loop."""

import os
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import pytest
import yaml

from rewardline._pipeline.trainers.verl import settings
from tests.support.models import tiny_reward_model
from tests.support.shared import CHECKOUT

pytestmark = [
    pytest.mark.trainers,
    pytest.mark.skipif(
        not find_spec("verl"), reason="verl is not installed; see tests/trainers/requirements.txt"
    ),
    pytest.mark.timeout(600),
]

EXAMPLE = CHECKOUT / "ops" / "examples" / "verl_allocation"


@pytest.fixture(scope="module")
def deployment(deploy):
    config = yaml.safe_load((EXAMPLE / "rewards.yaml").read_text())
    with deploy("embedded", config, REWARDLINE_RULE_PROCESSES="1") as deployment:
        deployment.client()
        with mock.patch.dict(os.environ, deployment.env):
            yield deployment
        while settings.shared_adapter.built:
            settings.shared_adapter.built.popitem()[1].close()


@pytest.mark.parametrize(
    "ids", [None, ["easy", "even", "hard"], [7, 8, 9]], ids=["messages", "names", "numbers"]
)
def test_the_second_step_gives_most_rollouts_to_the_uncertain_prompt(deployment, monkeypatch, tmp_path, ids):
    from hydra import compose, initialize_config_dir

    from tests.support import verl_run
    from tests.support.verl_cluster import cluster

    overrides = [
        f"rewardline.config={deployment.config}",
        f"trainer.experiment_name={tmp_path.name}",
        "trainer.total_training_steps=2",
        f"actor_rollout_ref.model.path={tiny_reward_model(tmp_path)}",
        "actor_rollout_ref.actor.ppo_mini_batch_size=3",
    ]
    with initialize_config_dir(str(EXAMPLE), version_base=None):
        config = compose("allocation", overrides)
    monkeypatch.syspath_prepend(EXAMPLE)
    import_module(config.ray_kwargs.ray_init.runtime_env.env_vars.VERL_USE_EXTERNAL_MODULES)
    rows = [
        verl_run.row(
            *answers * 16,
            raw_prompt=[{"role": "system", "content": "Add."}, {"role": "user", "content": f"Sum {index}"}],
            **({"prompt_id": ids[index]} if ids else {}),
        )
        for index, answers in enumerate([["4", "4"], ["4", "5"], ["5", "5"]])
    ]
    with cluster() as actor:
        seen = verl_run.fit(actor, config, rows)

    sizes = deployment.sql(
        "SELECT count(*), count(reward) FROM rollout_rewards WHERE run = :run "
        "GROUP BY step, prompt, group_id ORDER BY step, prompt",
        run=f"rewardline/{tmp_path.name}",
    )
    assert all(size == scored for size, scored in sizes)
    first, (easy, even, hard) = [size for size, _ in sizes[:3]], [size for size, _ in sizes[3:]]
    assert first == [8, 8, 8]
    assert easy + even + hard == 24 and max(easy, hard) < 8 < even
    assert len(seen.advantages) == 2
