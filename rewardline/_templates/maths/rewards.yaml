# A rubric says how to score a group. The reward is the weighted sum of its components.
rubrics:
  default:
    components:
      # 1 if the boxed answer equals the group's `reference`, in any notation.
      correct: {type: math, answer: box}
      # 0 up to 100 characters, falling to -1 at 200. Set these to suit your own completions.
      brevity: {type: length, unit: characters, limit: 200, buffer: 100, weight: 0.5}
    advantage: {estimator: grpo}
