"""Public models from the Hugging Face hub. torch is imported late, so that collecting tests stays fast."""

from pathlib import Path
from typing import Any
from unittest import SkipTest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def require_hub_model(name: str) -> str:
    """Return the name, or skip the test if the model is neither cached nor downloadable."""
    from transformers.utils.hub import cached_file

    try:
        cached_file(name, "model.safetensors")
    except OSError as error:
        raise SkipTest(f"cannot download {name}: {str(error).splitlines()[0]}") from None
    return name


def smollm2_reward_model(folder: Path, **config: Any) -> Path:
    """SmolLM2's trained body under a seeded head. Its pad token is its EOS token."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = require_hub_model(SMOLLM2)
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=1, **config)
    torch.nn.init.normal_(model.score.weight, std=0.04, generator=torch.Generator().manual_seed(0))
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)
    return Path(folder)
