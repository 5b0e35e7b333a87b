import asyncio
import sys
from argparse import Namespace
from importlib import metadata
from types import SimpleNamespace

import pytest

from rewardline import ConfigError
from rewardline._pipeline.trainers import versions
from rewardline._pipeline.trainers.areal import scoring
from rewardline._pipeline.trainers.roll import scoring as roll
from rewardline._pipeline.trainers.slime.settings import HOOK
from rewardline._pipeline.trainers.verl.settings import VerlSettings
from rewardline.trainers import slime, trl, verl


@pytest.fixture
def install(monkeypatch):
    def install(package, version):
        monkeypatch.setitem(sys.modules, package, SimpleNamespace(__version__=version))

    return install


@pytest.mark.parametrize("version", ["0.29.1", "1.5.1", "1.6.0.dev0"])
def test_a_trl_that_takes_none_for_zero_is_refused(install, version):
    install("trl", version)
    with pytest.raises(ConfigError, match=f"TRL {version} trains on a masked .* install trl 1.6 or later"):
        trl.reward_function("never-opened.yaml")


@pytest.mark.parametrize(
    ("version", "said"),
    [("1.6", None), ("1.20.0+ours", None), ("1.21.0.dev0", "1.21.0.dev0"), ("main", "states no version")],
)
def test_only_a_version_not_tried_is_warned_of(install, caplog, version, said):
    install("trl", version)
    versions.check_version("trl")
    assert said in caplog.text if said else not caplog.text


def test_a_trainer_that_states_no_version_is_looked_up_among_those_installed(install, monkeypatch, tmp_path):
    install("slime", None)
    (tmp_path / "slime-0.3.0.dist-info").mkdir()
    (tmp_path / "slime-0.3.0.dist-info" / "METADATA").write_text("Name: slime\nVersion: 0.3.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError, match=r"slime 0\.3\.0 does not tell us the step"):
        versions.check_version("slime")


def test_nothing_is_said_where_there_is_no_trainer(monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "roll", raising=False)
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    versions.check_version("roll")
    assert not caplog.text


@pytest.mark.parametrize(
    ("package", "start"),
    [
        ("trl", trl.reward_function),
        ("trl", trl.reward_functions),
        ("slime", lambda: asyncio.run(slime.reward(Namespace(), []))),
        ("slime", lambda: slime.post_process(Namespace(custom_reward_post_process_path=HOOK), [])),
        ("areal", lambda: scoring.ArealScoring(4)),
        ("roll", lambda: roll.RollScoring(Namespace(), Namespace(), looped=True)),
        ("verl", lambda: VerlSettings({}).adapter()),
        ("verl", lambda: VerlSettings({"trainer": {"use_v1": False}}).adapter()),
        ("verl", lambda: asyncio.run(verl.compute_score("sums", "4", "4"))),
    ],
)
def test_every_adapter_checks_before_anything_else(install, caplog, package, start):
    install(package, "99.0")
    with pytest.raises(ConfigError, match="set one of REWARDLINE_CONFIG"):
        start()
    assert f"tried with {versions.TRAINERS[package].name} " in caplog.text and "this is 99.0" in caplog.text
