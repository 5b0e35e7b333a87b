"""From a rollout to a model's tokens."""
