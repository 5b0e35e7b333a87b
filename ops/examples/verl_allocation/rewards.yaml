rubrics:
  default:
    components:
      correct: {type: math}
    advantage: {estimator: rloo}
