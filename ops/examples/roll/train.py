"""Runs ROLL's RLVR pipeline from rlvr.yaml. Arguments such as max_steps=100 override that file."""

import sys
from collections.abc import Sequence
from pathlib import Path

from dacite import from_dict
from omegaconf import OmegaConf
from roll.pipeline.rlvr.rlvr_config import RLVRConfig


def read_config(overrides: Sequence[str]) -> RLVRConfig:
    stated = OmegaConf.load(Path(__file__).with_name("rlvr.yaml"))
    merged = OmegaConf.merge(stated, OmegaConf.from_dotlist(list(overrides)))
    return from_dict(RLVRConfig, OmegaConf.to_container(merged, resolve=True))


if __name__ == "__main__":
    from roll.distributed.scheduler.initialize import init
    from roll.pipeline.rlvr.rlvr_pipeline import RLVRPipeline

    config = read_config(sys.argv[1:])
    init()
    RLVRPipeline(config).run()
