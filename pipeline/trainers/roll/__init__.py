"""ROLL's reward worker and rollout loop. `scoring` imports without ROLL."""
