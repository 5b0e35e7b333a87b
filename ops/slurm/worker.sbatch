#!/usr/bin/env bash
# One worker, which may be preempted. The arguments are those of `rewardline worker`. See docs/guides/slurm.md.
#   sbatch --array=1-8 ops/slurm/worker.sbatch --config rewards.yaml --kind rules
#   sbatch --array=1-8 --cpus-per-task=8 --mem=12G ops/slurm/worker.sbatch --config rewards.yaml --kind code
#   sbatch --gres=gpu:1 --mem=64G ops/slurm/worker.sbatch --config rewards.yaml --kind gpu
#SBATCH --job-name=rewardline-worker
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -euo pipefail

connection=${REWARDLINE_SLURM_STATE:-$PWD/rewardline-slurm}/connection.env
worker='' ending=''

drain() {
  [ -z "$worker" ] || kill -TERM "$worker" 2>/dev/null || true
}
# The time limit is near. A signal ahead of it leaves the worker all of its 25 s.
trap 'ending=${ending:-requeue}; drain' USR1
# Preempted, which Slurm requeues by itself, or cancelled. Slurm sends this to the worker too.
trap 'ending=stop' TERM

current_connection() {
  cat "$connection" 2>/dev/null || true
}

while [ -z "$ending" ]; do
  settings=$(current_connection)
  if [ -z "$settings" ]; then
    sleep 2 || true
    continue
  fi
  eval "$settings"
  rewardline worker "$@" &
  worker=$!
  while kill -0 "$worker" 2>/dev/null && [ -z "$ending" ]; do
    # The services have stopped, or moved to another node.
    [ "$(current_connection)" = "$settings" ] || { drain; break; }
    sleep 2 || true
  done
  # A signal to this script interrupts `wait`.
  while code=0; wait "$worker" || code=$?; kill -0 "$worker" 2>/dev/null; do :; done
  worker=''
  # Starting again would not mend a bad configuration.
  if [ "$code" = 2 ] && [ "$(current_connection)" = "$settings" ]; then exit 2; fi
done

if [ "$ending" = requeue ]; then scontrol requeue "$SLURM_JOB_ID"; fi
