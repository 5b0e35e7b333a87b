functions:
  shows_work: rewards.py:shows_work

rubrics:
  default:
    components:
      correct: {type: math}
      layout: {type: format, tags: [think, answer], weight: 0.2}
      work: {type: function, function: shows_work, weight: 0.3, when: correct > 0}
      brevity: {type: length, unit: characters, limit: 300, buffer: 150, weight: 0.5}
    advantage: {estimator: gdpo}
