"""One group of agents' episodes, with advantages worked out by hand, for the tests of every adapter."""

from ops.harness.deployment import rubric

FUNCTIONS = """
def said(turns):
    return [float(turn.split()[0]) for turn in turns]

def heard(results):
    return [sum(len(message["content"]) for message in each) for each in results]
"""
SAID = {"type": "function", "function": "said", "scope": "turn"}
BY_TURN = {"estimator": "dr_grpo", "turns": {}}
RUBRICS = {
    "by_turn": {"components": {"said": SAID}, "advantage": BY_TURN},
    "by_state": {"components": {"said": SAID}, "advantage": BY_TURN | {"turns": {"compare": "state"}}},
    "paid": {"components": {"env": {"type": "given", "scope": "turn"}}, "advantage": BY_TURN},
    "own": {"components": {"said": SAID}, "advantage": BY_TURN, "own_prompts": True},
    "summed": rubric(said=SAID),
    "heard": rubric(heard=SAID | {"function": "heard"}),
}
CONFIG = {"functions": {name: f"functions.py:{name}" for name in ("said", "heard")}, "rubrics": RUBRICS}

# Each turn scores the number that it says, and a tool answers all but the last. The third is masked.
# The first two have the same reward, so nothing but their places tells their advantages apart.
EPISODES = [["1", "0", "03"], ["4.0", "0"], ["2", "junk"], ["1"]]
TOOL = "ok"
# The rewards 4, 4 and 1 give 1, 1 and -2. The returns are 4 3 3, 4 0 and 1, with the means 3, 1.5 and 3.
TURN_ADVANTAGES = [[2, 2.5, 1], [2, -0.5], [0, 0], [-4]]
ADVANTAGES = [1, 1, 0, -2]


def tokens(tokenizer, turns):
    """The ids of an episode's response, and its loss mask."""
    ids, mask = [], []
    for at, turn in enumerate(turns):
        for text, bit in [(TOOL, 0)] * (at > 0) + [(turn, 1)]:
            own = tokenizer.encode(text, add_special_tokens=False)
            ids, mask = ids + own, mask + [bit] * len(own)
    return ids, mask


def by_token(episode, values=None):
    """For a tokenizer that has a token for each character."""
    found = []
    for at, (turn, value) in enumerate(
        zip(EPISODES[episode], values or TURN_ADVANTAGES[episode], strict=True)
    ):
        found += [0] * len(TOOL) * (at > 0) + [value] * len(turn)
    return found
