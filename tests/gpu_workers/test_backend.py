"""A model's worker in this process, on a real but tiny model."""

import json

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from rewardline._gpu_workers import backend
from rewardline._gpu_workers.torch_engine.engine import ModelError, TorchEngine
from rewardline._gpu_workers.torch_engine.shared_prefix import SharedPrefix
from rewardline._pipeline.components.reward_model import RewardModel
from rewardline._pipeline.config.loading import load_config
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._workers.runtime.interface import Job, WorkerBroken
from tests.gpu_workers.torch_engine.test_engine import (
    CHATS,
    assert_close,
    chat,
    cpu_engine,
    edit_config,
    edit_weights,
    scores,
)
from tests.support.judges import MemoryVerdicts
from tests.support.models import tiny_reward_model

LIKED = {"type": "reward_model", "model": "rm"}
OWN_CODE = """
import torch
from transformers import LlamaConfig, LlamaModel, LlamaPreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput


class OwnConfig(LlamaConfig):
    model_type = "own"


class OwnForRewardModel(LlamaPreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.model = LlamaModel(config)
        self.v_head = torch.nn.Linear(config.hidden_size, 1, bias=False)
        self.post_init()

    def forward(self, input_ids, attention_mask=None):
        return SequenceClassifierOutput(logits=self.v_head(self.model(input_ids)[0][:, -1]))
"""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_reward_model(tmp_path_factory.mktemp("tiny"))


def config_of(folder, sections=None, **keys):
    rubrics = {"default": {"components": {"liked": LIKED}}}
    return load_config(
        {"models": {"rm": {"path": str(folder), **keys}}, "rubrics": rubrics, **(sections or {})}
    )


def start(worker, *completions):
    scorer = worker.scorer("liked", RewardModel(**LIKED), MemoryVerdicts())
    return scorer.start([Job([Rollout(0, "Hi", each)]) for each in completions])


def test_a_dead_device_breaks_the_worker_and_fails_no_rollout(tiny, monkeypatch):
    worker = backend.make_backend("rm", config_of(tiny, device="cpu"), None)

    def dead(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(SharedPrefix, "score", dead)
    for completions in (["a", "b", "c"], ["later"]):
        for pending in start(worker, *completions):
            with pytest.raises(WorkerBroken, match="illegal memory access"):
                pending.result(20)


def test_one_impossible_rollout_is_logged_and_leaves_the_worker_running(tiny, monkeypatch, caplog):
    worker, score = backend.make_backend("rm", config_of(tiny, device="cpu"), None), SharedPrefix.score

    def short_only(path, inputs, budget):
        if any(len(each.ids) > 200 for each in inputs):
            raise torch.OutOfMemoryError("out of memory")
        return score(path, inputs, budget)

    monkeypatch.setattr(SharedPrefix, "score", short_only)
    long, short = (each.result(20)[0].score for each in start(worker, "x" * 300, "x"))
    assert long.kind == "crash" and isinstance(short, float) and "out of memory" in caplog.text


@pytest.mark.parametrize(("keys", "warned"), [({}, True), ({"device": "cpu"}, False)])
def test_falling_back_to_the_cpu_is_said(tiny, monkeypatch, caplog, keys, warned):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    backend.make_backend("rm", config_of(tiny, **keys), None)
    assert ("NO GPU" in caplog.text) is warned


@pytest.mark.parametrize(("engine", "length"), [("vllm", 2048), ("sglang", 2041)])
def test_a_long_input_is_cut_to_what_the_server_takes(tiny, engine, length):
    endpoints = {"endpoints": {"served": {"url": "http://localhost", "model": "m"}}}
    text = backend._model_text("rm", config_of(tiny, endpoints, engine=engine, endpoints=["served"]))
    assert len(text.encode(chat("Hi", "x" * 3000)).ids) == length


def test_vllm_is_given_a_memory_limit_and_leave_to_run_code_only_where_asked(tiny):
    def command(**keys):
        server = backend._vllm_server("rm", config_of(tiny, engine="vllm", **keys))
        server.stop()
        return " ".join(server._command())

    assert "--gpu-memory" not in command() and "--trust-remote-code" not in command()
    assert "--trust-remote-code" in command(trust_remote_code=True)
    own = command(colocated=True, args=["--gpu-memory-utilization", "0.7"])
    assert own.index("--gpu-memory-utilization 0.5") < own.index("--gpu-memory-utilization 0.7")


def test_a_model_with_its_own_code_runs_once_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = tiny_reward_model(tmp_path / "model")
    (folder / "own.py").write_text(OWN_CODE)
    edit_weights(folder, lambda weights: weights.update({"v_head.weight": weights.pop("score.weight")}))
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({key: saved[key] for key in saved if "label" not in key}))
    auto_map = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnForRewardModel"}
    edit_config(
        folder, model_type="own", architectures=["OwnForRewardModel"], auto_map=auto_map, reward_token_id=7
    )
    with pytest.raises(ModelError, match="trust_remote_code: true"):
        TorchEngine(str(folder))

    engine = cpu_engine(folder, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    model = AutoModel.from_pretrained(folder, trust_remote_code=True)
    rows = [[*tokenizer.apply_chat_template(one, return_dict=True)["input_ids"], 7] for one in CHATS]
    with torch.inference_mode():
        assert_close(scores(engine), torch.cat([model(torch.tensor([ids])).logits for ids in rows]))
    assert engine.labels == ["LABEL_0"]
    text = backend._model_text("rm", config_of(folder, trust_remote_code=True))
    assert ([text.encode(one).ids for one in CHATS], text.labels) == (rows, engine.labels)
