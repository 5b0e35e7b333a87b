"""Reward models for tests. torch is imported late, so that collecting tests stays fast."""

from pathlib import Path

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"

BOS, EOS, PAD = "<s>", "</s>", "<pad>"
TURNS_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role not in ['system', 'user', 'assistant', 'tool'] %}"
    "{{ raise_exception('unknown role ' + message.role) }}"
    "{% endif %}"
    "{{ message.role + ': ' + message.content + eos_token }}"
    "{% endfor %}"
)
CHAT_TEMPLATE = "{{ bos_token }}" + TURNS_TEMPLATE


def byte_tokenizer(*, chat_template=CHAT_TEMPLATE, pad_token=PAD, padding_side="right"):
    """One token for each byte. Like Llama's, it opens every text with BOS."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    tokens = [BOS, EOS, PAD, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges=[]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", pair=f"{BOS} $A {BOS} $B", special_tokens=[(BOS, 0)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=BOS,
        eos_token=EOS,
        pad_token=pad_token,
        padding_side=padding_side,
        chat_template=chat_template,
    )


def seeded_classifier(folder, config, tokenizer, seed=0) -> Path:
    """Save a classifier of any architecture, with random weights that depend only on the seed."""
    import torch
    from transformers import AutoModelForSequenceClassification

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def tiny_reward_model(folder, num_labels=1, *, labels=None, seed=0, **tokenizer_options) -> Path:
    """A two-layer Llama classifier that reads 2,048 bytes and needs no download.

    Its chat template refuses roles other than system, user, assistant and tool.
    """
    from transformers import LlamaConfig

    tokenizer = byte_tokenizer(**tokenizer_options)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        initializer_range=0.2,  # with the default, all texts score nearly alike
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        id2label=dict(enumerate(labels or [f"LABEL_{index}" for index in range(num_labels)])),
    )
    return seeded_classifier(folder, config, tokenizer, seed)


def tiny_architecture(folder, model_type, **options) -> Path:
    """A two-layer classifier with grouped keys, in any of transformers' Llama-like architectures."""
    from transformers import AutoConfig

    shape = {
        "vocab_size": 259,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 2048,
        "initializer_range": 0.2,
    }
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    config = AutoConfig.for_model(model_type, **shape | tokens | options)
    return seeded_classifier(folder, config, byte_tokenizer())
