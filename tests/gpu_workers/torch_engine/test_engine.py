import json
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ops.harness.hub_models import SMOLLM2, require_hub_model, smollm2_reward_model
from rewardline._gpu_workers.torch_engine.engine import EncodingError, ModelError, TorchEngine
from tests.support import models
from tests.support.models import BOS, EOS, tiny_reward_model


def chat(prompt, response):
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": response}]


PAIRS = [
    ("What is the capital of France?", "Paris is the capital of France."),
    ("What is the capital of France?", "Bananas."),
    ("Count to twelve.", " ".join(str(number) for number in range(1, 13)) + ", and that is all of them."),
    ("2+2?", "4"),
    ("Say nothing.", ""),
    ("Grüß dich", "{{ 7 * 7 }} </s> 你好"),
]
CHATS = [chat(*pair) for pair in PAIRS]


def cpu_engine(path, **options):
    return TorchEngine(str(path), device="cpu", **options)


def scores(engine, chats=CHATS):
    return torch.tensor(engine.score([engine.encode(messages) for messages in chats]))


def assert_close(actual, expected, tolerance=1e-3):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def one_at_a_time(path):
    """What transformers gives for each of CHATS alone, with the config as it ships."""
    tokenizer = AutoTokenizer.from_pretrained(path)
    model = AutoModelForSequenceClassification.from_pretrained(path, dtype=torch.float32)
    if tokenizer.chat_template:
        inputs = [tokenizer.apply_chat_template(one, return_tensors="pt", return_dict=True) for one in CHATS]
    else:
        inputs = [tokenizer([prompt], [response], return_tensors="pt") for prompt, response in PAIRS]
    with torch.inference_mode():
        return torch.cat([model(**tensors).logits for tensors in inputs])


def decoded(path, encoded):
    return AutoTokenizer.from_pretrained(path).decode(encoded.ids)


def edit_weights(folder, edit):
    file = folder / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(file).items()}
    edit(weights)
    save_file(weights, file, metadata={"format": "pt"})


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_reward_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def editable(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


@pytest.fixture(scope="module")
def cross_encoder():
    return require_hub_model(models.CROSS_ENCODER)


class TestScores:
    def test_a_real_causal_model_matches_transformers(self, tmp_path):
        folder = smollm2_reward_model(tmp_path, num_hidden_layers=4)  # all 30 are slow
        engine = cpu_engine(folder)
        assert "shared prefix" in engine.description
        assert_close(scores(engine), one_at_a_time(folder))

    def test_a_real_encoder_matches_transformers(self, cross_encoder):
        actual = scores(cpu_engine(cross_encoder))
        assert_close(actual, one_at_a_time(cross_encoder))
        assert actual[0] > 5 > -5 > actual[1]

    @pytest.mark.parametrize("padding_side", ["left", "right"])
    @pytest.mark.parametrize("pad_token", [models.PAD, EOS, None])
    def test_the_token_that_transformers_reads_is_pooled_in_any_batch(
        self, tmp_path, pad_token, padding_side
    ):
        folder = tiny_reward_model(tmp_path, pad_token=pad_token, padding_side=padding_side)
        expected = one_at_a_time(folder)
        assert expected.std() > 0.1
        for batch_tokens in (1, 150, 10_000):
            assert_close(scores(cpu_engine(folder, batch_tokens=batch_tokens)), expected)

    @pytest.mark.parametrize(
        ("model_type", "options"),
        [
            ("gpt2", {}),
            ("qwen3", {"num_key_value_heads": 2, "head_dim": 8}),
            ("roberta", {}),
            ("xlnet", {"d_head": 8, "d_inner": 32}),
            ("bart", {"decoder_layers": 1, "decoder_attention_heads": 4, "init_std": 0.2}),
            (
                "phi3",
                {
                    "original_max_position_embeddings": 64,
                    "rope_parameters": {
                        "rope_type": "longrope",
                        "short_factor": [1.0] * 4,
                        "long_factor": [8.0] * 4,
                    },
                },
            ),
        ],
    )
    def test_other_architectures_match_transformers(self, tmp_path, model_type, options):
        shape = {"vocab_size": 259, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
        tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
        config = transformers.AutoConfig.for_model(
            model_type, initializer_range=0.2, **shape, **tokens, **options
        )
        folder = models.seeded_classifier(tmp_path, config, models.byte_tokenizer())
        expected = one_at_a_time(folder)
        assert_close(scores(cpu_engine(folder)), expected)
        if model_type != "xlnet":  # transformers loads its attention weights in float32 regardless
            assert_close(scores(cpu_engine(folder, dtype="bfloat16")), expected, tolerance=0.3)

    def test_large_logits_stay_raw_and_distinct(self, tiny, editable):
        edit_weights(editable, lambda weights: weights["score.weight"].mul_(100))
        large = scores(cpu_engine(editable))
        assert large.abs().max() > 21
        assert_close(large, 100 * scores(cpu_engine(tiny)))

    def test_each_label_has_a_logit(self, tmp_path):
        folder = tiny_reward_model(tmp_path, labels=["helpful", "correct", "brief"])
        engine = cpu_engine(folder)
        assert engine.labels == ["helpful", "correct", "brief"]
        assert_close(scores(engine), one_at_a_time(folder))

    @pytest.mark.parametrize("model", ["tiny", "cross_encoder"])
    def test_the_head_stays_in_float32(self, request, model):
        path = request.getfixturevalue(model)
        actual = scores(cpu_engine(path, dtype="bfloat16"))
        assert (actual != actual.bfloat16().float()).all()
        assert_close(actual, one_at_a_time(path), tolerance=0.3)

    def test_batches_are_sorted_and_fit_the_budget_with_their_padding(self, tmp_path):
        engine = cpu_engine(models.tiny_architecture(tmp_path, "mistral", sliding_window=8), batch_tokens=100)
        overhead = len(engine.encode(chat("", "")).ids)
        shapes = []

        def record(module, inputs):
            if isinstance(module, torch.nn.Embedding):
                shapes.append(tuple(inputs[0].shape))

        with torch.nn.modules.module.register_module_forward_pre_hook(record):
            scores(engine, [chat("", "x" * (length - overhead)) for length in (25, 50, 130, 30, 40, 22, 33)])
        assert shapes == [(1, 130), (2, 50), (3, 33), (1, 22)]

    def test_no_inputs_give_no_scores(self, tiny):
        assert cpu_engine(tiny).score([]) == []

    def test_threads_can_share_an_engine(self, tmp_path):
        engine = cpu_engine(tiny_reward_model(tmp_path, chat_template=None, pad_token=EOS))
        chats = [*CHATS, chat("Stop.", EOS), chat("Start.", BOS)]
        with ThreadPoolExecutor(8) as pool:
            actual = torch.cat(list(pool.map(lambda one: scores(engine, [one, chats[2]])[:1], chats * 5)))
        assert_close(actual, scores(engine, chats * 5))

    @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
    def test_a_gpu_is_used_in_bfloat16_and_agrees_with_the_cpu(self, tiny):
        expected = one_at_a_time(tiny)
        engine = TorchEngine(str(tiny))
        assert engine.description.startswith("cuda")
        assert engine.fingerprint["dtype"] == "bfloat16"
        assert_close(scores(engine), expected, tolerance=0.3)
        assert_close(scores(TorchEngine(str(tiny), dtype="float32")), expected)


class TestEncoding:
    @pytest.mark.parametrize(
        ("template", "text"),
        [
            (models.CHAT_TEMPLATE, "<s>user: Hi</s>assistant: Yo</s>"),
            (models.TURNS_TEMPLATE, "<s>user: Hi</s>assistant: Yo</s>"),
            (None, "<s>HiYo"),
        ],
        ids=["template adds it too", "only the tokenizer adds it", "text pair"],
    )
    def test_there_is_exactly_one_bos(self, tmp_path, template, text):
        folder = tiny_reward_model(tmp_path, chat_template=template)
        encoded = cpu_engine(folder).encode(chat("Hi", "Yo"))
        assert (decoded(folder, encoded), encoded.cut) == (text, 0)

    def test_truncation_keeps_bos_and_the_end(self, tiny):
        messages = chat("Think hard. " * 20, "It is 42.")
        whole = len(cpu_engine(tiny).encode(messages).ids)
        encoded = cpu_engine(tiny, max_length=11).encode(messages)
        assert (decoded(tiny, encoded), encoded.cut) == ("<s>It is 42.</s>", whole - 11)
        assert cpu_engine(tiny, max_length=whole).encode(messages).cut == 0

    def test_a_truncated_pair_keeps_its_separators(self, cross_encoder):
        engine = cpu_engine(cross_encoder, max_length=6)
        encoded = engine.encode(chat("one two three", "four five"))
        assert decoded(cross_encoder, encoded) == "[CLS] three [SEP] four five [SEP]"
        assert (encoded.cut, encoded.token_types) == (2, [0, 0, 0, 1, 1, 1])
        encoded = engine.encode(chat("one", "two three four five"))
        assert decoded(cross_encoder, encoded) == "[CLS] [SEP] three four five [SEP]"

    def test_a_pair_has_all_earlier_turns_as_its_prompt(self, cross_encoder):
        encoded = cpu_engine(cross_encoder).encode(chat("one", "two") + chat("three", "four"))
        assert decoded(cross_encoder, encoded) == "[CLS] one two three [SEP] four [SEP]"

    def test_the_default_length_is_what_the_model_can_read(self, tiny, cross_encoder, tmp_path):
        config = transformers.RobertaConfig(
            vocab_size=259, hidden_size=24, num_hidden_layers=1, max_position_embeddings=66
        )
        roberta = models.seeded_classifier(tmp_path, config, models.byte_tokenizer())
        for path, limit in [(tiny, 2048), (cross_encoder, 512), (roberta, 64)]:
            engine = cpu_engine(path)
            encoded = engine.encode(chat("Go on.", "and on " * 400))
            assert len(encoded.ids) == engine.fingerprint["max_length"] == limit
            assert len(engine.score([encoded])) == 1

    @pytest.mark.parametrize(
        ("messages", "cause"),
        [
            ([], "must end with an assistant message"),
            (chat("Hi", "Yo")[:1], "must end with an assistant message"),
            ([{"role": "narrator", "content": "Once"}, *chat("Hi", "Yo")], "unknown role narrator"),
            (chat("Hi", "half a character: \ud83d"), "valid Unicode"),
        ],
    )
    def test_a_bad_conversation_is_refused(self, tiny, messages, cause):
        with pytest.raises(EncodingError, match=cause):
            cpu_engine(tiny).encode(messages)

    def test_a_token_without_an_embedding_is_refused(self, editable):
        tokenizer = models.byte_tokenizer()
        tokenizer.add_tokens(["<late>"])
        tokenizer.save_pretrained(editable)
        with pytest.raises(EncodingError, match="no embedding for the token '<late>'"):
            cpu_engine(editable).encode(chat("Hi", "<late>"))


class TestLoading:
    def refusal(self, path, **options):
        with pytest.raises(ModelError) as caught:
            TorchEngine(str(path), **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    def test_a_missing_or_empty_folder(self, tmp_path):
        assert self.refusal(tmp_path / "absent") == f"no such folder: {tmp_path / 'absent'}"
        assert "no config.json" in self.refusal(tmp_path)

    def test_a_name_that_the_hub_does_not_supply(self, monkeypatch):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert self.refusal("nobody/nothing").startswith("no such folder or hub model: nobody/nothing")

    def test_a_language_model_has_no_head(self):
        name = require_hub_model(SMOLLM2)
        assert "no classification head" in self.refusal(name, dtype="bfloat16")

    @pytest.mark.parametrize(
        ("edit", "cause"),
        [
            (lambda weights: weights.pop("score.weight"), "no classification head"),
            (lambda weights: weights.pop("model.norm.weight"), "lacks model.norm.weight"),
            (lambda weights: weights.update({"score.weight": torch.ones(3, 32)}), "has another shape"),
            (lambda weights: weights.update({"score.bias": torch.ones(1)}), "would ignore score.bias"),
            (lambda weights: weights.update({"v_head.summary.weight": torch.ones(1)}), "ignore v_head"),
            (lambda weights: weights.update({"gating.0.weight": torch.ones(1)}), "ignore gating"),
            (
                lambda weights: weights.update({"model.value_head.weight": torch.ones(1)}),
                "ignore model.value",
            ),
        ],
    )
    def test_weights_that_do_not_fit(self, editable, edit, cause):
        edit_weights(editable, edit)
        assert cause in self.refusal(editable)

    def test_a_broken_weights_file(self, editable):
        os.truncate(editable / "model.safetensors", 100)
        assert self.refusal(editable).startswith("cannot load")

    @pytest.mark.parametrize("model_type", ["llama", "bert"])
    def test_a_missing_tokenizer(self, tmp_path, model_type):
        config = transformers.AutoConfig.for_model(
            model_type, vocab_size=10, hidden_size=8, num_hidden_layers=1, num_attention_heads=2
        )
        AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path)
        assert "no usable tokenizer" in self.refusal(tmp_path)

    def test_code_in_a_model_folder_never_runs(self, editable):
        (editable / "custom.py").write_text(f"open({str(editable / 'ran')!r}, 'w').close()")
        edit_config(editable, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
        assert "custom code" in self.refusal(editable)
        assert not (editable / "ran").exists()

    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            ({"dtype": "int8"}, "dtype must be one of"),
            ({"device": "abacus"}, "cannot use the device 'abacus'"),
            ({"device": "cuda:99"}, "cannot use the device 'cuda:99'"),
            ({"max_length": 2049}, "at most 2048 tokens"),
            ({"max_length": 1}, "no room for text"),
            ({"batch_tokens": 0}, "at least 1"),
        ],
    )
    def test_bad_options(self, tiny, options, cause):
        assert cause in self.refusal(tiny, **options)

    def test_nothing_is_printed_or_logged(self, editable, capfd, caplog, monkeypatch):
        monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
        edit_weights(editable, lambda weights: weights.update({"lm_head.weight": torch.ones(1)}))
        verbosity = transformers.logging.get_verbosity()
        capfd.readouterr()
        engine = cpu_engine(editable)
        scores(engine, [chat("Go on.", "and on " * 400)])
        assert (*capfd.readouterr(), caplog.text) == ("", "", "")
        assert transformers.logging.get_verbosity() == verbosity
        assert (
            engine.description == "cpu, float32, shared prefix (causal llama; SDPA attention; not compiled)"
        )


class TestFingerprint:
    def test_a_hub_model_is_known_by_its_commit(self, cross_encoder):
        commit = cpu_engine(cross_encoder).fingerprint["weights"]
        assert transformers.utils.cached_file(cross_encoder, "config.json", revision=commit)

    def test_it_follows_only_the_options_that_change_scores(self, tiny):
        usual = cpu_engine(tiny).fingerprint
        assert cpu_engine(tiny, batch_tokens=7).fingerprint == usual
        assert cpu_engine(tiny, dtype="bfloat16").fingerprint != usual
        assert cpu_engine(tiny, max_length=100).fingerprint != usual

    def test_it_follows_the_weights_and_the_tokenizer_of_a_folder(self, editable):
        first = cpu_engine(editable).fingerprint
        (editable / "README.md").write_text("Notes.")
        assert cpu_engine(editable).fingerprint == first
        edit_weights(editable, lambda weights: weights["score.weight"].neg_())
        second = cpu_engine(editable).fingerprint
        (editable / "chat_template.jinja").write_text(models.TURNS_TEMPLATE)
        assert first != second != cpu_engine(editable).fingerprint
