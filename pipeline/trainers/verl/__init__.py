"""verl's hooks.

`function`, `rows`, `results` and `settings` import without verl. `manager` runs in its reward actors;
`estimator`, `modes` and `after_sampling` run in its driver.
"""
