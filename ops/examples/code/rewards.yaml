functions:
  are_factors: checkers.py:are_factors

rubrics:
  default:
    components:
      tests: {type: code}
  any_factors:
    components:
      tests: {type: code, checker: are_factors}
