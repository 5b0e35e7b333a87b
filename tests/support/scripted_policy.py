"""What the tests of slime, ROLL and AReaL share: rubrics, a tokenizer, and a policy that follows a script."""

import os
import socket
import sys
from collections import Counter
from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

from ops.harness.deployment import rubric

END = "<|im_end|>"
# Each prompt's completions, in the order in which they are asked for. The reference is always 4.
SCRIPT = {
    "mixed": ["4", "5", "4", "66"],
    "flat": ["4", "4", "4", "4"],
    "shaky": ["4", "boom", "5", "5"],
    "dead": ["boom"] * 4,
    "slow": ["4", "wait", "5", "5"],
}
FUNCTIONS = """
import asyncio

async def exact(completion, reference):
    if completion == "boom":
        raise ValueError("the checker is down")
    await asyncio.sleep(16 if completion == "wait" else 0)
    return float(completion == reference)

def brief(completion):
    return float(len(completion) == 1)

def turns(metadata, extra):
    return metadata["level"] * extra["turns"]
"""
EXACT, BRIEF = ({"type": "function", "function": name, "timeout": 60} for name in ("exact", "brief"))
CONFIG = {
    "functions": {name: f"functions.py:{name}" for name in ("exact", "brief", "turns")},
    "rubrics": {
        "default": rubric(exact=EXACT, brief=BRIEF | {"weight": 0.5}),
        "numbers": rubric(exact=EXACT | {"on_failure": -1}, brief=BRIEF | {"weight": 0.5, "on_failure": 0}),
        "gdpo": rubric("gdpo", exact=EXACT, brief=BRIEF),
        "neutral": rubric(exact=EXACT | {"on_failure": "neutral"}),
        "turns": rubric(turns={"type": "function", "function": "turns", "on_failure": -1}),
    },
}
# Under `default`.
REWARDS = {"4": 1.5, "5": 0.5, "66": 0.0}
ADVANTAGES = {
    "mixed": {"4": 0.625, "5": -0.375, "66": -0.875},
    "shaky": {"4": 2 / 3, "5": -1 / 3, "boom": 0.0},
}


class Policy:
    def __init__(self, tokenizer):
        self._tokenizer, self._asked = tokenizer, Counter()

    def continuation(self, ids):
        text = self._tokenizer.decode(ids)
        prompt = next(name for name in SCRIPT if name in text)
        self._asked[prompt] += 1
        return self._tokenizer.encode(SCRIPT[prompt][(self._asked[prompt] - 1) % 4] + END)


def save_tokenizer(folder):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast

    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator([], special_tokens=["<pad>", "<|im_start|>", END], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer,
        pad_token="<pad>",
        eos_token=END,
        chat_template="{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}<|im_start|>",
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def row(prompt, **columns):
    return {"messages": [{"role": "user", "content": prompt}], **columns}


@contextmanager
def variables(deployment, run):
    """As a trainer's process has them. The stack stays up between tests as long as the deployment does."""
    ours = {"REWARDLINE_CONFIG": str(deployment.config), "REWARDLINE_RUN": run}
    with mock.patch.dict(os.environ, deployment.env | ours):
        yield run


@contextmanager
def stand_ins(package, *modules):
    """For a package that a trainer imports and no test uses, where it is not installed."""
    absent = [] if find_spec(package) else [package, *(f"{package}.{name}" for name in modules)]
    sys.modules.update({name: mock.MagicMock() for name in absent})
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


@contextmanager
def only_loopback():
    """Some trainers' code connects to a public address to learn its own. No test may reach that."""
    connect = socket.socket.connect

    def checked(self, address):
        assert self.family == socket.AF_UNIX or address[0] in ("127.0.0.1", "::1", "localhost"), address
        return connect(self, address)

    with mock.patch.object(socket.socket, "connect", checked):
        yield
