functions:
  kill_worker: sabotage.py:kill_worker

rubrics:
  default:
    components:
      correct: {type: math}
      equation: {type: format, pattern: '^\d+ \+ \d+ = \d+', weight: 0.5}
      brevity: {type: length, unit: tokens, limit: 16, buffer: 8, weight: 0.5}
      # Scores nothing. It shows that a worker's death costs no step; a real rubric has no such line.
      sabotage: {type: function, function: kill_worker, when: step == 15}
    advantage: {estimator: gdpo}
