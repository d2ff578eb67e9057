#!/usr/bin/env bash
# Installs this checkout's last commit on every worker of a Cloud TPU VM or pod, and runs there.
#
#   TPU_NAME=... TPU_ZONE=... launch/tpu.sh [--dry-run] --workdir=gs://... [flags of tempflax run]
#
# With TPU_TYPE and TPU_VERSION set, a missing or preempted TPU is made anew, as a Spot VM.
# It is left running at the end. TPU_ATTEMPTS (20) and TPU_WAIT (60 seconds) limit the retries.
set -uo pipefail

name=${TPU_NAME:?is unset. Name the TPU} zone=${TPU_ZONE:?is unset. Name its zone}
dry_run=false
if [[ ${1:-} == --dry-run ]]; then dry_run=true && shift; fi

archive=$(mktemp)
trap 'rm -f "$archive"' EXIT
trap 'exit 130' INT
$dry_run || git -C "$(dirname "$0")/.." archive --output="$archive" --format=tar HEAD || exit

# The images' own Python may be too old, so uv brings one.
install='rm -rf tempflax-source && mkdir tempflax-source && tar -xf tempflax.tar -C tempflax-source'
install+=' && python3 -m pip install --quiet --upgrade --target tempflax-uv uv'
install+=' && tempflax-uv/bin/uv tool install --reinstall --python 3.12 "./tempflax-source[tpu]"'
run=".local/bin/tempflax run $(printf '%q ' "$@")"

tpu() {
  local command=(gcloud compute tpus tpu-vm "$@" --zone="$zone")
  if $dry_run; then printf '%q ' "${command[@]}" && echo; else "${command[@]}"; fi
}
state() { $dry_run || tpu describe "$name" --format='value(state)'; }

attempt() {
  local found
  found=$(state)
  if [[ $found != READY && -n ${TPU_TYPE:-} ]]; then
    if [[ $found == PREEMPTED ]]; then tpu delete "$name" --quiet; fi
    tpu create "$name" --spot --accelerator-type="$TPU_TYPE" \
      --version="${TPU_VERSION:?is unset. Name the runtime version}" || return
  fi
  tpu scp "$archive" "$name:tempflax.tar" --worker=all &&
    tpu ssh "$name" --worker=all --command="$install" &&
    tpu ssh "$name" --worker=all --command="$run"
}

status=1
for ((number = 1; number <= ${TPU_ATTEMPTS:-20}; number++)); do
  attempt && exit
  status=$?
  # 75: tempflax saved and stopped. 255: the connection broke. Else retry only if the TPU is gone.
  if ((status != 75 && status != 255)) && [[ -z ${TPU_TYPE:-} || $(state) == READY ]]; then break; fi
  echo "tpu.sh: attempt $number ended with status $status" >&2
  sleep "${TPU_WAIT:-60}"
done
exit "$status"
