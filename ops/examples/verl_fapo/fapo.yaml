# FAPO for verl. From this folder, with a generative reward model served anywhere:
#
#   OPENAI_API_BASE=http://judge:8000/v1 JUDGE_MODEL=my-genrm \
#   python -m verl.trainer.main_ppo --config-path "$PWD" --config-name fapo \
#       actor_rollout_ref.model.path=Qwen/Qwen2.5-Math-7B data.train_files=train.parquet data.val_files=test.parquet
#
# Or on the trainer's own GPUs: name the model in colocated.yaml, and add rewardline.config="$PWD/colocated.yaml".
hydra:
  searchpath: [pkg://verl.trainer.config]

defaults: [ppo_trainer, _self_]

rewardline:
  config: recipe:fapo

ray_kwargs:
  ray_init:
    runtime_env:
      env_vars:
        VERL_USE_EXTERNAL_MODULES: rewardline.trainers.verl_modes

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
  experiment_name: fapo
  logger: [console]
  test_freq: 10
  v1:
    trainer_mode: rewardline_sync

# The rest is ordinary GRPO, with DAPO's clipping. Size it for your model and GPUs.
data:
  train_batch_size: 512
  max_prompt_length: 2048
  max_response_length: 2048

actor_rollout_ref:
  rollout:
    name: vllm
    n: 16
    log_prob_use_dynamic_bsz: true
  actor:
    ppo_mini_batch_size: 32
    use_dynamic_bsz: true
    clip_ratio_low: 0.2
    clip_ratio_high: 0.28
