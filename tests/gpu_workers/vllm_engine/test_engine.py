"""Scoring through a server: the text, the wire format, and the engine against a stand-in for vLLM."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from rewardline._gpu_workers.inputs.encoding import Encoded
from rewardline._gpu_workers.inputs.model_files import ModelError
from rewardline._gpu_workers.inputs.model_text import ModelText
from rewardline._gpu_workers.torch_engine.engine import TorchEngine
from rewardline._gpu_workers.vllm_engine.classify_api import classify_body, classify_url, read_logits
from rewardline._gpu_workers.vllm_engine.engine import ATTEMPTS, ScoringError, VllmEngine
from rewardline._gpu_workers.vllm_engine.server import VllmServer
from tests.support.fake_vllm import FakeVllm, logit
from tests.support.models import tiny_reward_model


def chat(response):
    return [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": response}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(tiny_reward_model(tmp_path_factory.mktemp("model")))


@pytest.fixture
def fake(tmp_path):
    return FakeVllm(tmp_path)


@pytest.fixture
def engine(folder, fake):
    server = VllmServer(
        folder, task="score", served_name="rm", python=fake.python, api_key="key", max_length=64, sleeps=True
    )
    engine = VllmEngine(ModelText(folder, 64), server, batch_tokens=None, dtype=None)
    engine.wake()
    yield engine
    server.stop()


@pytest.mark.parametrize("max_length", [None, 32])
def test_the_text_is_that_of_the_torch_engine(folder, max_length):
    text, torch_engine = ModelText(folder, max_length), TorchEngine(folder, max_length=max_length)
    assert text.labels == torch_engine.labels and text.max_length == (max_length or 2048)
    for response in ("Hello", "long " * 500):
        assert text.encode(chat(response)) == torch_engine.encode(chat(response))


def test_the_text_needs_no_weights(tmp_path):
    (tiny_reward_model(tmp_path, labels=["helpful", "safe"]) / "model.safetensors").unlink()
    text = ModelText(str(tmp_path), None)
    assert text.labels == ["helpful", "safe"] and text.encode(chat("Hello")).ids


def test_an_unusable_text_is_refused(folder, tmp_path):
    with pytest.raises(ModelError, match="at most 2048"):
        ModelText(folder, 4096)
    with pytest.raises(ModelError, match="no such folder"):
        ModelText(str(tmp_path / "absent"), None)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ModelError, match="cannot load"):
        ModelText(str(tmp_path), None)


def test_a_model_that_would_lose_its_token_types_is_refused(tmp_path):
    from transformers import BertConfig, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
    BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(tmp_path)
    BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="token types"):
        ModelText(str(tmp_path), None)


@pytest.mark.parametrize("base", ["", "/", "/v1", "/v1/"])
def test_the_route_lies_beside_v1(base):
    assert classify_url(f"http://host:1/rm{base}?a=b") == "http://host:1/rm/classify?a=b"


def test_both_servers_replies_are_read_in_the_order_of_the_inputs():
    assert classify_body("sglang", "rm", [Encoded([1, 2], 0)]) == {"input_ids": [[1, 2]]}
    assert read_logits("sglang", [{"embedding": [1.5]}, {"embedding": [-2]}], 2) == [[1.5], [-2]]
    assert read_logits("sglang", {"embedding": [1.5, 3]}, 1) == [[1.5, 3]]
    data = [{"index": 1, "probs": [-2]}, {"index": 0, "probs": [1.5]}]
    assert read_logits("vllm", {"data": data}, 2) == [[1.5], [-2]]


@pytest.mark.parametrize("server", ["vllm", "sglang"])
@pytest.mark.parametrize("body", [None, "text", [], [1], {}, {"data": []}, {"data": [1]}])
def test_a_malformed_reply_is_refused(server, body):
    with pytest.raises(ValueError, match="the reply"):
        read_logits(server, body, 1)


@pytest.mark.parametrize("second", [(0, [1]), (2, [1]), (1, []), (1, [None]), (1, ["1"]), (1, [[1]]), (1, 1)])
def test_one_bad_result_spoils_the_reply(second):
    data = [{"index": index, "probs": probs} for index, probs in [(0, [1]), second]]
    with pytest.raises(ValueError, match="the reply"):
        read_logits("vllm", {"data": data}, 2)


def test_inputs_go_in_one_request_and_come_back_as_raw_logits(engine, fake):
    inputs = [engine.encode(chat(response)) for response in ("a", "bb", "long " * 100)]
    assert engine.score(inputs) == [[logit(encoded.ids)] for encoded in inputs]
    assert engine.score([]) == [] and len(fake.events("/classify")) == 1


@pytest.mark.parametrize("victim", ["pid", "engine"])
def test_every_thread_waits_out_one_restart(engine, fake, victim):
    os.kill(fake.starts[0][victim], signal.SIGKILL)
    with ThreadPoolExecutor(4) as pool:
        scores = list(pool.map(lambda token: engine.score([Encoded([token], 0)]), range(4)))
    assert scores == [[[logit([token])]] for token in range(4)]


def test_an_input_that_kills_the_server_fails_and_the_next_is_scored(engine, fake):
    fake.set(dies_on=[13])
    with pytest.raises(ScoringError, match="does not answer"):
        engine.score([Encoded([13], 0)])
    assert len(fake.events("/classify")) == ATTEMPTS
    assert engine.score([Encoded([14], 0)]) == [[logit([14])]]


def test_a_refusal_gives_vllms_message_and_is_not_repeated(engine, fake):
    with pytest.raises(ScoringError, match="400: This model's maximum context length is 64"):
        engine.score([Encoded([1] * 65, 0)])
    assert len(fake.events("/classify")) == 1
    fake.set(labels=2)
    with pytest.raises(ScoringError, match="gives 2 logits, but the model has 1"):
        engine.score([Encoded([1], 0)])


def test_scoring_does_not_wake_it(engine, fake):
    engine.sleep()
    with pytest.raises(ModelError, match="asleep"):
        engine.score([Encoded([1], 0)])
    assert not fake.events("/wake_up") and not fake.events("/classify")
    engine.wake()
    assert engine.score([Encoded([1], 0)]) == [[logit([1])]]
