from concurrent.futures import Future
from types import SimpleNamespace

import pytest
import torch
import transformers

from rewardline._gpu_workers.inputs.model_text import ModelText
from rewardline._gpu_workers.runner import Logits
from rewardline._gpu_workers.scorer import ModelScorer
from rewardline._gpu_workers.torch_engine.engine import ModelError
from rewardline._gpu_workers.vllm_engine.classify_api import classify_body
from rewardline._pipeline.components.reward_model import RewardModel
from rewardline._pipeline.rollouts.types import Rollout
from rewardline._workers.runtime.interface import Job
from tests.gpu_workers.torch_engine.test_engine import CHATS, assert_close, chat, cpu_engine, scores
from tests.support import models

EOS_ID = 1
ENDINGS = [*CHATS, chat("Stop twice.", models.EOS * 2)]


def forward(folder, rows, **options):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, **options)
    with torch.inference_mode():
        return torch.cat([model(torch.tensor([ids])).logits for ids in rows])


def last_token_scores(folder, rows):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.inference_mode():
        return torch.cat([model.score(model.base_model(torch.tensor([ids]))[0][:, -1]) for ids in rows])


def token_ids(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return [tokenizer.apply_chat_template(one, return_dict=True)["input_ids"] for one in ENDINGS]


@pytest.fixture(scope="module", params=["llama", "gemma2"], ids=["shared prefix", "length-sorted"])
def ends_with_pad(request, tmp_path_factory):
    return models.tiny_architecture(tmp_path_factory.mktemp("model"), request.param, pad_token_id=EOS_ID)


def test_torch_reads_the_token_that_pooling_names(ends_with_pad):
    rows = token_ids(ends_with_pad)
    before_pad, last = forward(ends_with_pad, rows), last_token_scores(ends_with_pad, rows)
    assert (before_pad - last).abs().max() > 0.1
    assert_close(scores(cpu_engine(ends_with_pad), ENDINGS), before_pad)
    assert_close(scores(cpu_engine(ends_with_pad, pooling="last_token"), ENDINGS), last)


@pytest.mark.parametrize(("server", "key"), [("vllm", "input"), ("sglang", "input_ids")])
def test_a_server_is_sent_tokens_up_to_the_one_to_read(ends_with_pad, server, key):
    def sent(pooling):
        text = ModelText(str(ends_with_pad), None, pooling)
        return classify_body(server, "m", [text.encode(one) for one in ENDINGS])[key]

    rows = token_ids(ends_with_pad)
    assert_close(last_token_scores(ends_with_pad, sent("auto")), forward(ends_with_pad, rows))
    assert sent("last_token") == rows


def test_an_encoder_has_no_last_token_to_read(tmp_path):
    folder = models.tiny_architecture(tmp_path, "bert")
    with pytest.raises(ModelError, match="is for decoders"):
        cpu_engine(folder, pooling="last_token")


def test_only_a_score_that_pooling_changes_has_a_new_fingerprint(tmp_path):
    folder = models.tiny_reward_model(tmp_path, chat_template=None)
    stored = SimpleNamespace(reply='{"logits": {"LABEL_0": 1.0}}')
    verdicts = SimpleNamespace(
        find=lambda requests, fingerprints: dict.fromkeys(requests if "old" in fingerprints else [], stored),
        keep=lambda _: None,
    )
    computed = Future()
    computed.set_result(Logits([2.0], 0))
    runner = SimpleNamespace(run=lambda inputs: [computed] * len(inputs))

    def scored(pooling):
        component, text = RewardModel(type="reward_model", model="m"), ModelText(str(folder), None, pooling)
        jobs = [Job([Rollout(0, "Hi", completion)]) for completion in ("Yo", "Yo" + models.PAD)]
        scorer = ModelScorer(component.model_copy(update={"view": "full"}), text, runner, "old", verdicts)
        return [pending.result()[0].score for pending in scorer.start(jobs)]

    assert scored("auto") == [1, 2]
    assert scored("last_token") == [1, 1]


def test_gemma_2_keeps_its_soft_cap_where_transformers_would_drop_it(tmp_path, monkeypatch):
    folder = models.tiny_architecture(
        tmp_path, "gemma2", attn_logit_softcapping=0.05, query_pre_attn_scalar=1
    )
    monkeypatch.setattr(transformers.Gemma2PreTrainedModel, "_supports_sdpa", True)
    rows = token_ids(folder)
    capped = forward(folder, rows, attn_implementation="eager")
    assert (capped - forward(folder, rows, attn_logit_softcapping=None)).abs().max() > 0.1
    assert_close(scores(cpu_engine(folder), ENDINGS), capped)
