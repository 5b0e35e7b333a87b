functions:
  progress: rewards.py:progress
  escaped: rewards.py:escaped

# The three rubrics pay the same reward. They differ only in how it is shared among the turns.
rubrics:
  rollout:
    components: &components
      progress: {type: function, function: progress, scope: turn, weight: 0.1}
      escaped: {type: function, function: escaped, weight: 0.4}
  position:
    components: *components
    advantage: {turns: {compare: position}}
  state:
    components: *components
    advantage: {turns: {compare: state, gamma: 0.9}}
