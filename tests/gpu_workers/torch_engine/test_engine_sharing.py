"""The shared-prefix path: exact, economical, and given up when it fails its check."""

import random
import subprocess
import sys
import weakref
from functools import partial
from itertools import pairwise

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification

from rewardline._gpu_workers.torch_engine import attention, selection, shared_prefix
from rewardline._gpu_workers.torch_engine.attention import FlashAttention, SdpaAttention
from rewardline._gpu_workers.torch_engine.engine import Encoded, TorchEngine
from tests.support.models import tiny_architecture, tiny_reward_model

CHANCE = random.Random(0)


def tokens(count):
    return CHANCE.choices(range(259), k=count)


SYSTEM, FIRST, SECOND = tokens(9), tokens(30), tokens(21)
MIXED = [
    *(SYSTEM + prompt + tokens(length) for length in (1, 7, 18) for prompt in (FIRST, SECOND)),
    SYSTEM + FIRST,  # a prefix of others
    SYSTEM + FIRST,  # and a duplicate
    (SYSTEM + FIRST)[4:] + tokens(5),  # cut on the left, so the same tokens sit at other positions
    SYSTEM[:1],
    tokens(70),
]


def cpu_engine(path, **options):
    return TorchEngine(str(path), device="cpu", **options)


def scores(engine, sequences=MIXED):
    return torch.tensor(engine.score([Encoded(ids, 0) for ids in sequences]))


def one_at_a_time(path, sequences=MIXED):
    model = AutoModelForSequenceClassification.from_pretrained(path, dtype=torch.float32)
    with torch.inference_mode():
        return torch.cat([model(torch.tensor([ids])).logits for ids in sequences])


def assert_close(actual, expected, tolerance=1e-3):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def rows_entering(kind, action):
    """How many tokens each call of a kind of module was given."""
    rows = []

    def record(module, inputs):
        if type(module).__name__ == kind:
            rows.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        action()
    return rows


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_reward_model(tmp_path_factory.mktemp("tiny"), 2)


@pytest.fixture(scope="module")
def expected(tiny):
    return one_at_a_time(tiny)


class TestSharing:
    @pytest.mark.parametrize(
        ("model_type", "options"),
        [
            ("llama", {"attention_bias": True, "mlp_bias": True}),
            ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4}}),
            ("mistral", {"sliding_window": 2048}),
            ("ministral", {"sliding_window": 2048}),
            ("qwen2", {"sliding_window": 8, "use_sliding_window": False}),
            ("qwen3", {"head_dim": 16}),
            ("gemma", {}),
        ],
    )
    def test_each_family_matches_transformers(self, tmp_path, model_type, options):
        folder = tiny_architecture(tmp_path, model_type, **options)
        # New norms and biases are all ones or zeros, which would hide one that was skipped or swapped.
        weights, chance = load_file(folder / "model.safetensors"), torch.Generator().manual_seed(0)
        weights = {name: w + 0.1 * torch.randn(w.shape, generator=chance) for name, w in weights.items()}
        save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
        engine = cpu_engine(folder, batch_tokens=50)
        assert f"shared prefix (causal {model_type}; SDPA attention; not compiled)" in engine.description
        assert_close(scores(engine), one_at_a_time(folder))

    @pytest.mark.parametrize("batch_tokens", [1, 6, 10_000])
    def test_any_tree_of_prefixes_is_exact_and_computed_once(self, tiny, batch_tokens, monkeypatch):
        monkeypatch.setattr(attention, "QUERY_BLOCK", 3)
        chance = random.Random(batch_tokens)
        sequences = [chance.choices([1, 3], [5, 1], k=chance.randint(1, 14)) for _ in range(40)]
        engine = cpu_engine(tiny, batch_tokens=batch_tokens)
        assert_close(scores(engine, sequences), one_at_a_time(tiny, sequences))
        prefixes = {tuple(ids[: end + 1]) for ids in sequences for end in range(len(ids))}
        assert sum(rows_entering("Embedding", lambda: scores(engine, sequences))) == len(prefixes)

    def test_a_prompt_longer_than_the_budget_is_still_computed_once(self, tiny):
        prompt = tokens(600)
        group = [prompt + [number] * 20 for number in range(3, 9)]
        engine = cpu_engine(tiny, batch_tokens=60)
        assert rows_entering("Embedding", lambda: scores(engine, group)) == [620, 60, 40]
        assert_close(scores(engine, group), one_at_a_time(tiny, group))

    def test_the_last_layer_finishes_only_the_last_tokens(self, tiny):
        engine, group = cpu_engine(tiny), [FIRST + [number] * 10 for number in range(3, 6)]
        assert rows_entering("LlamaMLP", lambda: scores(engine, group)) == [60, 3]

    @pytest.mark.parametrize(
        ("model_type", "options", "reason"),
        [
            ("bert", {}, "an encoder"),
            ("llama", {"is_causal": False}, "an encoder"),
            ("mistral", {"sliding_window": 8}, "a sliding window of 8 tokens"),
            (
                "qwen2",
                {"sliding_window": 60, "use_sliding_window": True, "max_window_layers": 1},
                "a sliding window of 60 tokens",
            ),
            ("olmo2", {}, "unknown architecture olmo2"),
        ],
    )
    def test_other_models_take_sorted_batches_and_say_why(self, tmp_path, model_type, options, reason):
        folder = tiny_architecture(tmp_path, model_type, **options)
        engine = cpu_engine(folder)
        assert engine.description == f"cpu, float32, length-sorted batches ({reason})"
        assert_close(scores(engine), one_at_a_time(folder))

    def test_an_input_without_tokens_gets_no_score(self, tiny):
        with pytest.raises(ValueError, match="no tokens"):
            scores(cpu_engine(tiny), [FIRST, []])


def varlen_reference(
    queries, keys, values, query_offsets, key_offsets, most_queries, most_keys, *rest, scale
):
    """The contract of the CUDA kernel, in plain arithmetic."""
    assert rest == (0.0, True, False)  # dropout, causal, debug mask
    assert query_offsets.dtype == key_offsets.dtype == torch.int32
    assert (query_offsets[0], query_offsets[-1]) == (0, len(queries))
    assert (key_offsets[0], key_offsets[-1]) == (0, len(keys))
    assert query_offsets.diff().max() <= most_queries
    assert key_offsets.diff().max() <= most_keys
    assert queries.stride(-1) == keys.stride(-1) == values.stride(-1) == 1
    keys, values = (each.repeat_interleave(queries.shape[1] // each.shape[1], 1) for each in (keys, values))
    output = torch.empty_like(queries)
    for (q0, q1), (k0, k1) in zip(pairwise(query_offsets), pairwise(key_offsets), strict=True):
        weights = torch.einsum("qhd,khd->hqk", queries[q0:q1], keys[k0:k1]) * scale
        later = torch.arange(k0 - k1, 0)[None] > torch.arange(q0 - q1, 0)[:, None]  # counted from the ends
        weights = weights.masked_fill(later, -torch.inf).softmax(-1)
        output[q0:q1] = torch.einsum("hqk,khd->qhd", weights, values[k0:k1])
    return output, *[torch.empty(0)] * 4


@pytest.fixture
def flash_kernel(monkeypatch):
    """Offers the GPU's paths on the CPU. Call it to put a stand-in kernel behind torch's operator."""
    monkeypatch.setattr(selection, "attentions_for", lambda device, dtype: [FlashAttention, SdpaAttention])
    with torch.library._scoped_library("aten", "IMPL") as library:
        yield lambda kernel: library.impl("_flash_attention_forward", kernel, "CPU")


class TestFlashAndItsFallbacks:
    @pytest.mark.parametrize(
        ("batch_tokens", "gathered_keys"), [(10_000, 10_000), (40, 10_000), (10_000, 90)]
    )
    def test_the_offsets_fit_the_kernel(
        self, tiny, expected, flash_kernel, monkeypatch, batch_tokens, gathered_keys
    ):
        monkeypatch.setattr(attention, "GATHERED_KEYS", gathered_keys)
        flash_kernel(varlen_reference)
        engine = cpu_engine(tiny, batch_tokens=batch_tokens)
        assert engine.description.endswith("(causal llama; flash attention; not compiled)")
        assert_close(scores(engine), expected)

    def test_a_missing_kernel_gives_way_to_sdpa(self, tiny, expected, flash_kernel, caplog):
        engine = cpu_engine(tiny)
        assert "shared prefix (causal llama; SDPA attention" in engine.description
        for text in (engine.description, caplog.text):
            assert "flash attention failed its check: NotImplementedError" in text
        assert_close(scores(engine), expected)

    @pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
    def test_a_slightly_wrong_kernel_gives_way_to_sdpa(self, tiny, flash_kernel, dtype):
        flash_kernel(lambda *arguments, scale: varlen_reference(*arguments, scale=scale * 1.1))
        description = cpu_engine(tiny, dtype=dtype).description
        assert "shared prefix (causal llama; SDPA attention" in description
        assert "flash attention failed its check: a relative error" in description

    @pytest.mark.parametrize("factor", [0.5, torch.nan])
    def test_a_model_that_disagrees_takes_sorted_batches(self, tiny, expected, monkeypatch, caplog, factor):
        usual = shared_prefix.after_attention
        monkeypatch.setattr(shared_prefix, "after_attention", lambda *given: usual(*given) * factor)
        engine = cpu_engine(tiny)
        assert "length-sorted batches (sharing with SDPA attention failed its check" in engine.description
        assert "falling back" in caplog.text
        assert_close(scores(engine), expected)


@pytest.fixture
def compile_with(monkeypatch):
    yield lambda backend: monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    torch.compiler.reset()


class TestCompiling:
    def test_two_graphs_serve_every_layer_and_length(self, tmp_path, compile_with):
        graphs, runs = [], []

        def counting(graph, _):
            graphs.append(graph)
            return lambda *inputs: runs.append(graph) or graph(*inputs)

        compile_with(counting)
        folder = tiny_architecture(tmp_path, "qwen3", num_hidden_layers=3)
        engine = cpu_engine(folder, compile=True, batch_tokens=32)  # as many tokens as hidden units
        assert engine.description.endswith("; compiled)")
        assert len(graphs) == 2
        for length in (1, 2, 8, 33, 700):
            scores(engine, [tokens(length)])
        engine.sleep()
        engine.wake()
        runs.clear()
        assert_close(scores(engine), one_at_a_time(folder))
        assert len(graphs) == len(set(runs)) == 2

    def test_a_failing_compiler_is_logged_once_and_left_out(self, tiny, expected, compile_with, caplog):
        def broken(graph, _):
            raise RuntimeError("no C compiler")

        compile_with(broken)
        engine = cpu_engine(tiny, compile=True)
        assert "shared prefix (causal llama; SDPA attention; not compiled, because" in engine.description
        assert_close(scores(engine), expected)
        assert caplog.text.count("compiling failed") == 1
        assert "no C compiler" in caplog.text

    def test_a_miscompiled_graph_is_left_out(self, tiny, expected, compile_with):
        compile_with(lambda graph, _: lambda *inputs: [output * 2 for output in graph(*inputs)])
        engine = cpu_engine(tiny, compile=True)
        assert "not compiled, because that failed: a relative error" in engine.description
        assert_close(scores(engine), expected)


class TestMemory:
    def test_running_out_frees_the_pass_and_leaves_the_engine_usable(self, tiny, expected):
        engine, activations = cpu_engine(tiny), []

        def exhaust(module, inputs):
            if type(module).__name__ == "LlamaMLP":
                activations.append(weakref.ref(inputs[0]))
                raise torch.OutOfMemoryError("out of memory")

        with (
            torch.nn.modules.module.register_module_forward_pre_hook(exhaust),
            pytest.raises(torch.OutOfMemoryError) as still_held,
        ):
            scores(engine)
        assert still_held.value.__traceback__
        assert [activation() for activation in activations] == [None]
        assert_close(scores(engine), expected)

    def test_sleep_changes_nothing_on_the_cpu(self, tiny, expected):
        engine = cpu_engine(tiny, asleep=True)
        for step in (engine.sleep, engine.wake, engine.wake, engine.sleep):
            step()
            assert_close(scores(engine), expected)

    def test_loading_asleep_needs_nothing_of_the_gpu(self, tiny, monkeypatch):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        engine = TorchEngine(str(tiny), device="cuda:1", asleep=True)
        engine.sleep()
        assert engine.description.startswith("cuda:1, bfloat16, shared prefix")
        assert "first wake" in engine.description
        with pytest.raises(RuntimeError, match="asleep"):
            scores(engine)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestOnAGpu:
    def test_it_takes_the_fastest_path_and_wakes_without_compiling(self, tiny, expected):
        engine = TorchEngine(str(tiny), dtype="float16", batch_tokens=50)
        assert engine.description.endswith("(causal llama; flash attention; compiled)")
        assert_close(scores(engine), expected, tolerance=0.05)
        engine.sleep()
        engine.wake()
        graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        scores(engine, [tokens(700)])
        assert_close(scores(engine), expected, tolerance=0.05)
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs

    def test_asleep_it_holds_no_memory(self, tiny):
        script = f"""
import torch
from rewardline._gpu_workers.torch_engine.engine import Encoded, TorchEngine
engine = TorchEngine({str(tiny)!r}, asleep=True)
assert not torch.cuda.is_initialized()
for _ in range(2):
    engine.wake()
    engine.score([Encoded([5, 6, 7], 0)])
    assert torch.cuda.memory_reserved()
    engine.sleep()
    assert not torch.cuda.memory_reserved(), torch.cuda.memory_summary()
"""
        subprocess.run([sys.executable, "-c", script], check=True)
