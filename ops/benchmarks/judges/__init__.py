"""rewardline, QReward and LiteLLM against a simulated judge that throttles, stalls and fails."""
