"""Scripts for the peers' own Python. They import nothing of rewardline."""
