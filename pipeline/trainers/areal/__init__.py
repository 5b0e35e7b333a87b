"""AReaL's workflow. `scoring` imports without AReaL."""
