from rewardline._workers.runtime.launch import launch

launch()
