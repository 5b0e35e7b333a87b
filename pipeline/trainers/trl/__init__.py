"""TRL's reward functions.

`functions` has the callables, `scoring` brings all processes' rollouts into one batch, `rows` reads
TRL's arguments, `settings` checks that the trainer's settings keep a rubric's meaning, and `turns`
gives tokens their turns' advantages.
"""
