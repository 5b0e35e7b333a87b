"""A real OpenAI-compatible judge: llama.cpp serving SmolLM2."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from ops.harness.hub_models import SMOLLM2, require_hub_model

CACHE = Path.home() / ".cache" / "rewardline-tests"
GGUF_NAME = "smollm2-135m-instruct-v1.gguf"  # raise the version when the conversion changes
SLOTS = 4
TOKENS_PER_SLOT = 2048
STARTUP_SECONDS = 120


@contextmanager
def llama_server():
    """Yield the base URL of a running server. It accepts any model name and needs no key."""
    program = shutil.which("llama-server")
    if program is None:
        pytest.skip("llama-server is not on the PATH; conda-forge has it as llama.cpp")
    model = _cached_gguf()
    port = _free_port()
    options = {
        "--model": model,
        "--host": "127.0.0.1",
        "--port": port,
        "--parallel": SLOTS,
        "--ctx-size": SLOTS * TOKENS_PER_SLOT,
        "--threads": 1,  # leave the other cores to the workers under test
    }
    command = [program, "--jinja", *(str(word) for option in options.items() for word in option)]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            if not _becomes_healthy(server, port):
                output = Path(log.name).read_text(errors="replace")
                raise RuntimeError(f"llama-server did not start:\n{output[-2000:]}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()  # it has nothing to save, and a polite stop waits for open requests
            server.wait()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _becomes_healthy(server, port):
    deadline = time.monotonic() + STARTUP_SECONDS
    with httpx.Client(trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            try:
                if client.get(f"http://127.0.0.1:{port}/health").is_success:
                    return True
            except httpx.TransportError:
                pass
            time.sleep(0.1)
    return False


def _cached_gguf():
    target = CACHE / GGUF_NAME
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Tests that run in parallel must never see half a file.
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _convert(require_hub_model(SMOLLM2), Path(scratch) / GGUF_NAME)
            os.replace(Path(scratch) / GGUF_NAME, target)
    return target


def _convert(name, target):
    import gguf
    from transformers.utils import cached_file

    def read_json(file):
        return json.loads(Path(cached_file(name, file)).read_text(encoding="utf-8"))

    config = read_json("config.json")
    writer = gguf.GGUFWriter(target, "llama")
    _add_shape(writer, config)
    _add_tokenizer(writer, config, read_json("tokenizer.json"))
    writer.add_chat_template(read_json("tokenizer_config.json")["chat_template"])
    _add_weights(writer, config, cached_file(name, "model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _head_size(config):
    return config["hidden_size"] // config["num_attention_heads"]


def _add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer, config, tokenizer):
    from gguf import TokenType

    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.CONTROL if token in special else TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # the chat template writes it


def _add_weights(writer, config, weights_file):
    import gguf
    from safetensors.torch import load_file

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(weights_file).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = tensor[_rotary_row_order(len(tensor), _head_size(config))]
        # Eight bits run much faster than float16 on a CPU. The norms' vectors must stay in float32.
        kind = gguf.GGMLQuantizationType.F32 if tensor.ndim == 1 else gguf.GGMLQuantizationType.Q8_0
        values = gguf.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values, raw_dtype=kind)


def _rotary_row_order(rows, head_size):
    """transformers rotates a row with the one half a head further on; llama.cpp, with its neighbour."""
    half = head_size // 2
    return [
        head + row + partner
        for head in range(0, rows, head_size)
        for row in range(half)
        for partner in (0, half)
    ]
