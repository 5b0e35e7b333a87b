"""The input of `rewardline score`."""
