"""Agents under TRL's real GRPOTrainer: what reaches its loss, and what reaches a judge."""

import os
from unittest import mock

import pytest
from PIL import Image

from ops.harness.deployment import rubric
from ops.harness.scripted_endpoint import chat, scripted_endpoint
from rewardline import ConfigError, InputError
from rewardline._pipeline.rollouts.images import image_part
from rewardline.trainers.trl import TurnAdvantages, reward_function, reward_functions
from tests.support import agents
from tests.support.trl_trainer import import_trl, make_trainer

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*experimental")

ROWS = [{"prompt": [{"role": "user", "content": "Count."}]}]
SEEING = {"type": "judge", "endpoints": ["main"], "prompt": "{{ completion }}", "images": "send"}


@pytest.fixture(scope="module")
def stack(deploy):
    with scripted_endpoint() as judge:
        config = agents.CONFIG | {"endpoints": {"main": {"url": judge.url, "model": "judge"}}}
        config["rubrics"] = agents.RUBRICS | {"seeing": rubric(look=SEEING)}
        with deploy("embedded", config, agents.FUNCTIONS, REWARDLINE_RULE_PROCESSES="1") as deployment:
            deployment.client()
            deployment.judge = judge
            yield deployment


@pytest.fixture
def make(stack, request):
    made = []

    def make(rubric, output="advantage"):
        with mock.patch.dict(os.environ, stack.env):
            made.append(reward_function(stack.config, request.node.name, rubric=rubric, output=output))
        return made[-1]

    yield make
    for function in made:
        function.close()


def played(prompts, trainer, **fields):
    ids, masks = zip(
        *(agents.tokens(trainer.processing_class, each) for each in agents.EPISODES), strict=True
    )
    return {
        "prompt_ids": [[5, 6]] * 4,
        "completion_ids": list(ids),
        "logprobs": None,
        "env_mask": list(masks),
    } | fields


def train(function, bases=(TurnAdvantages,), prepare=None, **settings):
    """By the text of each rollout, the advantages of its tokens as TRL's own loss is given them."""
    grpo, seen = import_trl().GRPOTrainer, {}

    class Watched(grpo):
        def _compute_loss(self, model, inputs):
            rows = (inputs[key] for key in ("completion_ids", "completion_mask", "advantages"))
            for ids, real, advantages in zip(*rows, strict=True):
                own = advantages[real.bool()] if advantages.dim() else advantages
                seen[self.processing_class.decode(ids[real.bool()])] = own.tolist()
            return super()._compute_loss(model, inputs)

    # In four parts, which TRL trims to their own lengths.
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4, "scale_rewards": "none"}
    settings = {"rollout_func": played} | sizes | settings
    trainer = make_trainer(
        function, [""], ROWS, trainer_class=type("Trainer", (*bases, Watched), {}), **settings
    )
    if prepare:
        prepare(trainer)
    trainer.train()
    return seen


def expected(*values):
    return {
        agents.TOOL.join(turns): agents.by_token(at, values and [values[at]] * len(turns))
        for at, turns in enumerate(agents.EPISODES)
    }


def test_each_token_is_trained_on_its_turns_advantage(make):
    assert train(make("by_turn")) == expected()


def test_a_rubric_without_turn_advantages_gives_every_turn_the_rollouts(make):
    assert train(make("summed")) == expected(*agents.ADVANTAGES)


def test_an_environment_may_pay_for_each_turn(make):
    paid = [[1, 0, 3], [4, 0], [2, float("nan")], [1]]
    assert train(make("paid"), rollout_func=lambda *given: played(*given, env=paid)) == expected()


def test_trls_own_tool_loop(make):
    def with_a_tool(trainer):
        tokenizer, waiting = trainer.processing_class, [list(turns) for turns in agents.EPISODES]

        def generate(prompt_ids, *_, **__):
            live = [turns for turns in waiting if turns]
            said = [turns.pop(0) + "?" * bool(turns) for turns in live]
            return [tokenizer.encode(text, add_special_tokens=False) for text in said], None, None

        def parse(tokenizer, ids, **_):
            text, call = (
                tokenizer.decode(ids),
                {"type": "function", "function": {"name": "ask", "arguments": {}}},
            )
            return {"role": "assistant", "content": text.strip("?")} | (
                {"tool_calls": [call]} if "?" in text else {}
            )

        # In place of a model, and of a chat template that has tools.
        trainer._generate_single_turn, tokenizer.response_schema = generate, {}
        trainer._get_tool_suffix_ids = lambda _: tokenizer.encode(agents.TOOL, add_special_tokens=False)
        trainer._tokenize_prompts = lambda prompts: ([[5, 6] for _ in prompts], None, {})
        trainer.tools = [ask := lambda: agents.TOOL]
        trainer._sync_tool_dicts, trainer._async_tool_dicts = [{"ask": ask}] * 4, [{}] * 4
        patched.side_effect = parse

    import_trl()
    with mock.patch("trl.trainer.grpo_trainer.parse_response") as patched:
        seen = train(make("by_turn"), prepare=with_a_tool, rollout_func=None)
    assert seen == {
        "1?ok0?ok03": [2, 2, 0, 0, 2.5, 2.5, 0, 0, 1, 1],
        "4.0?ok0": [2, 2, 2, 2, 0, 0, -0.5],
        "2?okjunk": [0] * 8,
        "1": [-4],
    }


def test_messages_that_do_not_match_the_mask_are_refused(make):
    stated = [[{"role": "assistant", "content": "1"}]] * 4
    with pytest.raises(InputError, match=r"turns is 1.* mask is 3"):
        train(make("by_turn"), rollout_func=lambda *given: played(*given, completion_messages=stated))


def test_refusals(make, stack):
    with pytest.raises(ConfigError, match=r"Trainer\(TurnAdvantages, GRPOTrainer\)"):
        train(make("by_turn"), bases=())
    with pytest.raises(ConfigError, match="makes one message"):
        train(make("summed"), bases=())
    with pytest.raises(ConfigError, match='use output="advantage"'):
        make("by_turn", output="reward")
    with mock.patch.dict(os.environ, stack.env), pytest.raises(ConfigError, match=r"`advantage\.turns`"):
        reward_functions(stack.config, rubric="by_turn")


def test_rollouts_with_their_own_prompts_are_one_group(make, stack, request):
    def in_own_folders(trainer):
        score = trainer._calculate_rewards
        trainer._calculate_rewards = lambda inputs, _, *rest: score(
            inputs, [f"in /{n}" for n in "abcd"], *rest
        )

    assert train(make("own"), prepare=in_own_folders) == expected()
    query = "SELECT prompt FROM rollout_rewards WHERE run = :run ORDER BY position"
    assert stack.sql(query, run=request.node.name) == [(f"in /{name}",) for name in "abcd"]
    with pytest.raises(InputError, match="own_prompts: true"):
        train(make("by_turn"), prepare=in_own_folders)


def test_a_judge_sees_the_rows_image(make, stack):
    from trl.data_utils import prepare_multimodal_messages

    red, blue = (Image.new("RGB", (2, 2), colour) for colour in ("red", "blue"))
    stack.judge.answer = lambda call: chat(
        "1" if image_part(red)["image_url"]["url"] in str(call.body) else "0"
    )
    prompt = ROWS[0]["prompt"]
    prompts = [*(prepare_multimodal_messages(prompt, images=[each]) for each in (red, blue)), prompt, prompt]
    assert make("seeing", "reward")(prompts, ["Red."] * 4, image=[red, blue] * 2) == [1, 0, 1, 0]
