# GRPO in ROLL on one GPU, with seven domains scored by one reward worker. From this folder: python train.py
# train.jsonl only shows the columns. Put your own prompts in its place.
exp_name: rewardline-mixed
output_dir: output
logging_dir: output/logs
checkpoint_config: {type: file_system, output_dir: output/checkpoints}
track_with: stdout

pretrain: Qwen/Qwen2.5-0.5B-Instruct
num_gpus_per_node: 1
max_steps: 10
rollout_batch_size: 4
num_return_sequences_in_group: 8
prompt_length: 256
response_length: 512
adv_estimator: grpo

user_defined_rollout_loop_cls: rewardline.trainers.roll.RolloutLoop
rewards:
  mixed:
    worker_cls: rewardline.trainers.roll.RewardWorker
    tag_included: [mixed]
    world_size: 1
    model_args: {model_name_or_path: "${pretrain}"}
    system_envs: {REWARDLINE_CONFIG: "recipe:mixed"}

actor_train:
  device_mapping: "[0]"
  model_args: {dtype: bf16}
  strategy_args: {strategy_name: fsdp2_train, strategy_config: {fsdp_size: 1}}
  training_args: {learning_rate: 1.0e-6, per_device_train_batch_size: 4, gradient_accumulation_steps: 8}
  data_args:
    file_name: [train.jsonl]
    template: qwen2_5
    messages: messages
    domain_interleave_probs: {mixed: 1.0}
    preprocessing_num_workers: 1

actor_infer:
  device_mapping: "[0]"
  model_args: {dtype: bf16}
  strategy_args: {strategy_name: vllm, strategy_config: {gpu_memory_utilization: 0.5, max_model_len: 1024}}
  data_args: {template: qwen2_5}
  generating_args:
    temperature: 1.0
    max_new_tokens: ${response_length}
    num_return_sequences: ${num_return_sequences_in_group}

reference:
  device_mapping: "[0]"
  model_args: {dtype: bf16}
  strategy_args: {strategy_name: hf_infer}
  data_args: {template: qwen2_5}
