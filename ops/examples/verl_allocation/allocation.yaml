# Adaptive rollout allocation for verl. From this folder, which every node must have at the same path:
#
#   python -m verl.trainer.main_ppo --config-path "$PWD" --config-name allocation \
#       rewardline.config="$PWD/rewards.yaml" ray_kwargs.ray_init.runtime_env.env_vars.PYTHONPATH="$PWD" \
#       actor_rollout_ref.model.path=Qwen/Qwen2.5-Math-1.5B data.train_files=train.parquet data.val_files=test.parquet
hydra:
  searchpath: [pkg://verl.trainer.config]

defaults: [ppo_trainer, _self_]

rewardline:
  config: rewards.yaml
  run: ${trainer.project_name}/${trainer.experiment_name}

# Arguments of `Client.allocate`. Others are `predictor: gp` and `warm_up: AN-EARLIER-RUN`.
allocation:
  lower: 4
  upper: 32
  success: correct
  objective: rloo

ray_kwargs:
  ray_init:
    runtime_env:
      env_vars:
        PYTHONPATH: .
        VERL_USE_EXTERNAL_MODULES: allocating_trainer

reward:
  reward_manager:
    source: importlib
    name: RewardManager
    module: {path: "pkg://rewardline.trainers.verl"}

algorithm:
  adv_estimator: rewardline

critic:
  enable: false

trainer:
  project_name: rewardline
  experiment_name: allocation
  logger: [console]
  v1:
    trainer_mode: allocating

data:
  train_batch_size: 512

actor_rollout_ref:
  rollout:
    name: vllm
    n: 8  # the mean
    log_prob_use_dynamic_bsz: true
  actor:
    ppo_mini_batch_size: 32
    use_dynamic_bsz: true
