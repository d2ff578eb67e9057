#!/usr/bin/env bash
# Runs on every GPU of this machine, and never falls back to the CPU.
#
#   launch/gpu.sh [--dry-run] --workdir=DIR [other flags of tempflax run]
#
# CUDA_VISIBLE_DEVICES chooses among the GPUs. Exit status 75 means: run the same command again.
set -euo pipefail

command=(env "JAX_PLATFORMS=cuda,cpu" tempflax run)
if [[ ${1:-} == --dry-run ]]; then
  shift
  printf '%q ' "${command[@]}" "$@"
  echo
elif nvidia-smi --list-gpus >&2; then
  exec "${command[@]}" "$@"
else
  echo "gpu.sh: expected an NVIDIA GPU; nvidia-smi finds none. For a CPU, use tempflax run." >&2
  exit 1
fi
