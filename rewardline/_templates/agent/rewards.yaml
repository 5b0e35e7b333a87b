functions:
  tool_worked: rewards.py:tool_worked

# A completion is a list of messages, and each assistant message is a turn.
rubrics:
  default:
    components:
      # 1 if the agent's final answer equals the group's `reference`.
      correct: {type: match, answer: tag}
      # A score for each turn. It is only ever a penalty, so needless calls earn nothing.
      tools: {type: function, function: tool_worked, scope: turn, weight: 0.2}
    # Each turn also gets an advantage of its own, in `turn_advantages`.
    advantage: {estimator: grpo, turns: {compare: position}}
