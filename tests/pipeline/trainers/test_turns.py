"""What the adapters share for agents, without a trainer or workers."""

import pickle
import random
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from rewardline import ConfigError, InputError, token_advantages
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts.image_places import images_in
from rewardline._pipeline.rollouts.images import image_part
from rewardline._pipeline.rollouts.text import reasoning_opened_by
from rewardline._pipeline.trainers import TrainerCapabilities, media
from rewardline._pipeline.trainers.compatibility import RubricRouter
from rewardline._pipeline.trainers.group_fields import joined
from rewardline._pipeline.trainers.nemo_gym.route import GROUPED
from rewardline._pipeline.trainers.openrlhf import OPENRLHF
from rewardline._pipeline.trainers.slime.route import SLIME
from rewardline._pipeline.trainers.slime.turns import with_turns
from rewardline._pipeline.trainers.transcripts import TokenRow, transcript_of
from rewardline._pipeline.trainers.turn_masks import by_row
from rewardline._pipeline.trainers.verl.settings import VERL

PAID = {"env": {"type": "given", "scope": "turn", "on_failure": 0}}
BY_TURN, SUMMED = Rubric(components=PAID, advantage={"turns": {}}), Rubric(components=PAID)
LETTERS = SimpleNamespace(decode=lambda ids, **_: "".join(ids), pad_token_id="_", eos_token_id="$")
SEEING = SimpleNamespace(sends_images=True)
RED, BLUE = (Image.new("RGB", (2, 2), colour) for colour in ("red", "blue"))


def test_tool_tokens_and_padding_get_no_advantage():
    mask = [0, 1, 1, 0, 0, 1, 0]
    for form in (mask, tuple(mask), np.array(mask, dtype=bool), np.array(mask, dtype=float)):
        assert token_advantages([0.5, -2], form) == [0, 0.5, 0.5, 0, 0, -2, 0]
    assert token_advantages([1, 2], [0, 0, 0]) == [0, 0, 0]
    assert token_advantages([1], []) == []


def test_each_run_gets_its_own_turn():
    rng = random.Random(0)
    for _ in range(200):
        mask = [1, *rng.choices((0, 1), k=rng.randrange(40))]
        turns = list(range(1, sum(bit for bit, _ in groupby(mask)) + 1))
        spread = token_advantages(turns, mask)
        assert [value for value, _ in groupby(spread) if value] == turns
        assert [int(value > 0) for value in spread] == mask


@pytest.mark.parametrize(
    ("turns", "mask", "message"),
    [
        ([1, 2], [1, 1, 1], "turns is 2.* mask is 1"),
        ([1], [1, 0, 1], "turns is 1.* mask is 2"),
        ([], [1], "turns is 0"),
        ([1], [[1, 1], [1, 0]], "one rollout's"),
        ([1], [-100, 17], "a 0 or a 1"),
        (None, [1], "need a rubric with"),
    ],
)
def test_what_does_not_line_up_is_refused(turns, mask, message):
    with pytest.raises(InputError, match=message):
        token_advantages(turns, mask)


def test_a_rollout_in_several_rows():
    assert by_row([1, 2, 3], [[1, 0, 1], [0], [0, 1]]) == [[1, 2], [], [3]]
    with pytest.raises(InputError, match="turns is 2"):
        by_row([1, 2], [[1, 0, 1], [1]])


def transcript(*rows):
    """Capitals are the policy's tokens."""
    own = [TokenRow(list(row), [int(each.isupper() or each == "$") for each in row]) for row in rows]
    return [f"{each['role']} {each['content']}" for each in transcript_of(LETTERS, own)]


def test_messages_from_tokens():
    whole = ["assistant AB", "tool ok", "assistant C", "tool bye"]
    assert transcript("hiAB$okCbye") == whole
    continued = TokenRow(list("hiAB$okCbye"), [0] * 7 + [1, 0, 0, 0])
    found = transcript_of(LETTERS, [TokenRow(list("hiAB$"), [1, 1, 1]), continued])
    assert [f"{each['role']} {each['content']}" for each in found] == whole
    assert transcript("room1A", "room2B") == ["assistant A", "tool room2", "assistant B"]
    assert transcript_of(LETTERS, [TokenRow(list("hi"), [])]) == ""


def test_slimes_turns_survive_the_trip_to_its_actors():
    segments = [SimpleNamespace(loss_mask=[1, 0, 1]), SimpleNamespace(loss_mask=None, response_length=2)]
    arrived = pickle.loads(pickle.dumps(with_turns(0.5, [1, 2, 3], segments)))
    assert arrived == [0.5, 0.5] and [each.turns for each in arrived] == [[1, 2], [3]]
    assert [each.turns for each in with_turns(0.5, None, segments)] == [[0.5, 0.5], [0.5]]


@pytest.mark.parametrize("trainer", [OPENRLHF, SLIME, GROUPED, VERL], ids=lambda each: each.name)
@pytest.mark.parametrize("output", ["reward", "advantage"])
def test_a_trainer_that_takes_one_number_refuses_turn_advantages(trainer, output):
    with pytest.raises(ConfigError, match=r"`advantage\.turns`|`scope: turn`"):
        RubricRouter(trainer, {"default": BY_TURN}, output)


def test_turn_scores_alone_need_only_that_turns_can_be_told_apart():
    assert RubricRouter(GROUPED, {"default": SUMMED}).rubrics
    with pytest.raises(ConfigError, match="all turns as one text"):
        RubricRouter(SLIME, {"default": SUMMED})
    able = TrainerCapabilities("X", holds="batch", masks=True, turns="advantages")
    assert RubricRouter(able, {"default": BY_TURN}, "advantage").rubrics
    with pytest.raises(ConfigError, match='use output="advantage"'):
        RubricRouter(able, {"default": BY_TURN})


def test_different_prompts_are_a_choice():
    rollouts = [{"prompt": prompt, "completion": "x", "length": 1} for prompt in "ab"]
    assert joined(Rubric(components=PAID, own_prompts=True), rollouts)["prompts"] == ["a", "b"]
    with pytest.raises(InputError, match="own_prompts: true"):
        joined(SUMMED, rollouts)


def test_images_travel_only_for_a_judge_that_sees_them():
    parts = [{"type": "image", "image": RED}, {"type": "video", "video": object()}]
    messages = [{"role": "tool", "content": parts}]
    assert media.carried(SEEING, messages)[0]["content"] == [image_part(RED), {"type": "video"}]
    assert media.carried(SUMMED, messages)[0]["content"] == [{"type": "image"}, {"type": "video"}]
    assert media.beside(SUMMED, "Which?", [RED]) == "Which?"


def test_images_beside_a_prompt():
    named = [{"role": "user", "content": [{"type": "image", "image": f"{name}.png"} for name in "ab"]}]
    assert images_in(media.beside(SEEING, named, [RED, BLUE])) == [image_part(RED), image_part(BLUE)]
    rendered = media.beside(SEEING, "<|user|>Which?<|assistant|><think>", [RED])
    assert images_in(rendered) == [image_part(RED)] and reasoning_opened_by(rendered) == "<think>"
    with pytest.raises(InputError, match="1 images for the 2 places"):
        media.beside(SEEING, named, [RED])
    with pytest.raises(InputError, match="a message"):
        media.carried(SEEING, named)
