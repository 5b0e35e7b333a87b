"""Public data lies in `shared/`, beside the checkout."""

import json
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def shared_file(name):
    path = CHECKOUT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is absent; it is kept outside the repository")
    return path


def shared_lines(name):
    with shared_file(name).open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
