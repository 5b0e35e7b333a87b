functions:
  review: slow_review.py:review

rubrics:
  default:
    components:
      correct: {type: math}
      review: {type: function, function: review, weight: 0.2}
    advantage: {estimator: gdpo}
