functions:
  correctness: tool_rewards.py:correctness
  schema_valid: tool_rewards.py:schema_valid
  format: tool_rewards.py:only_calls

rubrics:
  default:
    components:
      correctness: {type: function, function: correctness}
      schema_valid: {type: function, function: schema_valid}
      format: {type: function, function: format}
    advantage: {estimator: gdpo}
