"""AReaL's workflows. `scoring` and `turns` import without AReaL."""
