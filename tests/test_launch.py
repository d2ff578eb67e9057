"""The launch scripts: their dry runs, and their retries against stand-ins for the real programs."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[1] / "launch"
FLAGS = ["--workdir=gs://bucket/my run", "--config.data.train=it's/$HOME/*.csv"]
TPU = {"TPU_NAME": "pod", "TPU_ZONE": "zone-a", "TPU_WAIT": "0", "TPU_ATTEMPTS": "3"}
SPOT = TPU | {"TPU_TYPE": "v5litepod-16", "TPU_VERSION": "v2-alpha-tpuv5-lite"}


@pytest.fixture
def launch(tmp_path):
    """Runs a script with `programs` first on the path. Returns its result and their calls."""

    def run(script, *flags, environment=None, **programs):
        calls = tmp_path / "calls"
        calls.touch()
        for name, body in programs.items():
            program = tmp_path / name.replace("_", "-")
            program.write_text(f'#!/bin/sh\necho {name} "$@" >>"$CALLS"\n{body}\n')
            program.chmod(0o755)
        settings = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CALLS": str(calls)}
        result = subprocess.run(
            [LAUNCH / script, *flags, *FLAGS],
            env=settings | (environment or {}),
            capture_output=True,
            text=True,
            timeout=60,
        )
        return result, calls.read_text()

    return run


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_shellcheck_passes():
    result = subprocess.run(["shellcheck", *LAUNCH.glob("*.sh")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("script", "start"), [("gpu.sh", ["env", "JAX_PLATFORMS=cuda,cpu"]), ("slurm.sh", ["srun"])]
)
def test_a_dry_run_prints_the_command_with_its_flags(launch, script, start):
    result, calls = launch(script, "--dry-run", tempflax="", srun="")
    assert shlex.split(result.stdout) == [*start, "tempflax", "run", *FLAGS]
    assert (result.returncode, calls) == (0, "")


def test_the_tpu_dry_run_sets_up_and_runs_on_every_worker(launch):
    result, calls = launch("tpu.sh", "--dry-run", environment=SPOT, gcloud="")
    commands = [shlex.split(line) for line in result.stdout.splitlines()]
    assert [command[4] for command in commands] == ["create", "scp", "ssh", "ssh"]
    assert all("--worker=all" in command for command in commands[1:])
    assert all("--zone=zone-a" in command for command in commands)
    assert shlex.split(commands[-1][-2])[1:] == ["run", *FLAGS]
    assert (result.returncode, calls) == (0, "")


@pytest.mark.parametrize(("gpus", "status"), [("exit 0", 75), ("exit 9", 1)])
def test_the_gpu_script_needs_a_gpu_and_passes_the_status_on(launch, gpus, status):
    result, calls = launch("gpu.sh", nvidia_smi=gpus, tempflax="exit 75")
    assert result.returncode == status
    assert ("tempflax run" in calls) == (status == 75)


@pytest.mark.parametrize(
    ("srun", "state", "status", "requeues"),
    [
        ("exit 0", "RUNNING", 0, False),
        ("exit 1", "RUNNING", 1, False),
        ("exit 75", "RUNNING", 75, True),
        ("exit 75", "COMPLETING", 75, False),  # Cancelled.
        ("kill -USR1 $PPID; sleep 0.3; exit 134", "RUNNING", 134, True),  # Out of time.
    ],
)
def test_slurm_requeues_only_a_run_that_was_stopped(launch, srun, state, status, requeues):
    programs = {"srun": srun, "squeue": f"echo {state}", "scontrol": "", "scancel": ""}
    result, calls = launch("slurm.sh", environment={"SLURM_JOB_ID": "7"}, **programs)
    assert result.returncode == status
    assert ("scontrol requeue 7" in calls) == requeues
    assert ("scancel --signal=TERM 7" in calls) == ("USR1" in srun)


def gcloud(first_status, state_after):
    """Its first run of tempflax fails and leaves the TPU in a state, until that is made anew."""
    return f"""case "$*" in
        *" describe "*) cat "$CALLS.state" 2>/dev/null || echo READY ;;
        *" create "*) echo READY >"$CALLS.state" ;;
        *"tempflax run"*) [ -e "$CALLS.state" ] && exit 0
            echo {state_after} >"$CALLS.state"; exit {first_status} ;;
    esac"""


@pytest.mark.parametrize(
    ("first_status", "state", "runs"), [(75, "READY", 2), (1, "READY", 1), (1, "PREEMPTED", 2)]
)
def test_the_tpu_script_retries_a_stop_or_a_preemption(launch, first_status, state, runs):
    result, calls = launch("tpu.sh", environment=SPOT, gcloud=gcloud(first_status, state), git="")
    assert result.returncode == (0 if runs == 2 else 1)
    assert calls.count("tempflax run --workdir=gs://bucket/my") == runs
    assert calls.count(" delete pod") == calls.count(" create pod") == (state == "PREEMPTED")


def test_the_tpu_script_gives_up(launch):
    result, calls = launch("tpu.sh", environment=TPU, gcloud="exit 255", git="")
    assert (result.returncode, calls.count(" scp ")) == (255, 3)
