"""slime's reward function and post-process hook, which both run in its one RolloutManager.

`settings` reads and checks its flags, `samples` reads its Samples, and `scoring` scores them. `turns`
takes advantages by turn on to the training actors.
"""
