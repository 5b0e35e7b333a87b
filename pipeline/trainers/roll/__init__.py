"""ROLL's reward worker, rollout loop and agentic pipeline. `scoring` and `episodes` import without ROLL."""
