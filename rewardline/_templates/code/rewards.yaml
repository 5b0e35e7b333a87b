# Each completion's code block runs in a sandbox, against the tests in its group's `reference`.
# Those are assert statements, or inputs with the outputs that a program should print.
rubrics:
  default:
    components:
      tests:
        type: code
        language: python
        score: all  # or `share`, to pay for each test that passes
        cpu_seconds: 2
    advantage: {estimator: grpo}
