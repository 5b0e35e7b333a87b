"""OpenRLHF's own executor calls a real gateway. Only the generating engine is scripted."""

import asyncio
from types import SimpleNamespace

import pytest

from ops.harness.deployment import rubric
from ops.harness.gateway import TOKEN, Gateway

pytestmark = pytest.mark.trainers

CORRECT = {"type": "math", "on_failure": -1}
LAYOUT = {"type": "format", "tags": ["answer"], "weight": 0.5, "on_failure": 0}
CONFIG = {
    "rubrics": {"default": rubric(correct=CORRECT, layout=LAYOUT), "masks": rubric(correct={"type": "math"})}
}
# The accent is a character of its own, which the tokenizer joins to its letter.
QUESTION = "A cafe\u0301 sells 2 and 2. How many? Not \\boxed{7}."
PROMPT = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def agent():
    return pytest.importorskip("openrlhf.utils.agent", exc_type=ImportError)


@pytest.fixture(scope="module")
def gateway(agent, deploy):
    with deploy("embedded", CONFIG) as deployment:
        yield Gateway(deployment)


@pytest.fixture(scope="module")
def tokenizer(agent):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    pieces = ByteLevelBPETokenizer(unicode_normalizer="nfc")
    pieces.train_from_iterator([PROMPT], special_tokens=["<|im_start|>", "<|im_end|>"], show_progress=False)
    return PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer)


@pytest.fixture
def roll_out(agent, gateway, tokenizer):
    def roll_out(response, label, query="", prompt=PROMPT, max_length=1000):
        async def generate(*_, **__):
            tokens = tokenizer.encode(f"{response}<|im_end|>")
            return SimpleNamespace(outputs=[SimpleNamespace(token_ids=tokens, finish_reason="stop")])

        executor = agent.SingleTurnAgentExecutor(f"{gateway.url}/openrlhf?token={TOKEN}{query}")
        sampling, engine = SimpleNamespace(max_tokens=50, logprobs=None), SimpleNamespace(generate=generate)
        return asyncio.run(executor.execute(prompt, label, sampling, max_length, tokenizer, engine))

    return roll_out


@pytest.mark.parametrize("prompt", [PROMPT, PROMPT.replace("\u0301", "")], ids=["normalised", "unchanged"])
@pytest.mark.parametrize("max_length", [1000, 80], ids=["whole", "truncated"])
def test_only_the_response_is_scored(roll_out, prompt, max_length):
    right = roll_out("<answer>4</answer>", "4", prompt=prompt, max_length=max_length)
    assert (right["reward"], right["scores"], right["extra_logs"]["rewardline/layout/score"]) == (1.5, 1.5, 1)
    assert roll_out("No idea.", "7", prompt=prompt, max_length=max_length)["reward"] == 0


def test_a_failure_gives_the_rubrics_number_and_is_logged(roll_out):
    failed = roll_out("4", None)
    assert (failed["reward"], failed["extra_logs"]["rewardline/correct/failure_rate"]) == (-1, 1)


def test_a_rubric_that_could_mask_gives_no_reward(roll_out, gateway):
    assert roll_out("4", "4", "&rubric=masks")["reward"] is None
    assert "OpenRLHF has no mask" in gateway.log() and TOKEN not in gateway.log()
