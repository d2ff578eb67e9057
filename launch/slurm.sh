#!/usr/bin/env bash
# Runs on one or more Slurm nodes, and requeues itself when preempted or out of time.
#
#   sbatch --nodes=2 --gpus-per-node=4 launch/slurm.sh --workdir=DIR [other flags of tempflax run]
#   launch/slurm.sh --dry-run --workdir=DIR
#
#SBATCH --job-name=tempflax
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail

command=(srun tempflax run)
if [[ ${1:-} == --dry-run ]]; then
  shift
  printf '%q ' "${command[@]}" "$@"
  echo
  exit
fi
job=${SLURM_JOB_ID:?is unset. Submit this script with sbatch}

# USR1 comes two minutes before the time limit; scancel --signal reaches only the tasks.
out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$job"' USR1
trap : TERM # Stay until the tasks have saved.

"${command[@]}" "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done # A signal cuts `wait` short.
wait "$step"
status=$?

if ((status == 75)) || { $out_of_time && ((status != 0)); }; then
  # A job that is no longer running was cancelled, or Slurm is requeueing it already.
  if [[ $(squeue --noheader --jobs="$job" --format=%T) == RUNNING ]]; then
    scontrol requeue "$job"
  fi
fi
exit "$status"
