"""Short runs with a fault at a chosen step.

As a script, it runs a JSON list of `job`s in one process, which may be one of several hosts.
"""

import contextlib
import json
import os
import signal
import sys
from unittest import mock

import jax
import pyarrow.parquet as pq
import pytest
from helpers import as_flags

from tempflax import TempflaxError, cli
from tempflax.training.trainer import Trainer

# An epoch is 11 steps. 37 rows a step and 75 a shard divide neither the data nor the devices.
SHORT = {
    "batch_size": 37,
    "teacher.epochs": 2,
    "pseudo_labels.shard_rows": 75,
    "pseudo_labels.collapse_share": 1,
    "student.steps": 11,
    "finetune.epochs": 1,
    "checkpoint.every_steps": 5,
}


@pytest.fixture(autouse=True, scope="module")
def no_report():
    """Drawing it takes longer than a short run."""
    with mock.patch("tempflax.workflow.report.write_report"):
        yield


def command(config, workdir, *flags):
    return ["run", f"--workdir={workdir}", *as_flags(config), *flags]


def job(config, workdir, *flags, fault=None):
    return {"arguments": command(config, workdir, *flags), "fault": fault}


def explicit(address, processes, process_id):
    return {
        "TEMPFLAX_COORDINATOR": address,
        "TEMPFLAX_NUM_PROCESSES": str(processes),
        "TEMPFLAX_PROCESS_ID": str(process_id),
    }


@contextlib.contextmanager
def at_step(step, action):
    """Calls `action(trainer)` once, when a phase has launched at least `step` steps."""
    launch, pending = Trainer.launch, [action]

    def launch_then_act(trainer, dispatch):
        losses = launch(trainer, dispatch)
        if pending and dispatch.steps.stop >= step:
            pending.pop()(trainer)
        return losses

    with mock.patch.object(Trainer, "launch", launch_then_act):
        yield


def terminate(_=None):
    signal.raise_signal(signal.SIGTERM)


def saved_steps(folder):
    return sorted(int(path.name) for path in folder.glob("checkpoints/*") if path.name.isdigit())


def logits(workdir):
    """Of every finished phase on every scored set, as bytes."""
    tables = {path.name: pq.read_table(path) for path in workdir.glob("predictions/*.parquet")}
    assert tables
    return {
        name: table["logits"].combine_chunks().flatten().to_numpy().tobytes()
        for name, table in tables.items()
    }


def _show_shares_and_terminate(trainer):
    def share(tree):
        leaves = jax.tree.leaves(tree)
        return sum(x.addressable_data(0).size for x in leaves) / sum(x.size for x in leaves)

    print("on one device:", json.dumps({name: share(tree) for name, tree in trainer.state.items()}))
    terminate()


def _raise(_):
    raise TempflaxError("Only this host failed.")


_FAULTS = {
    None: lambda _: None,
    "terminate": _show_shares_and_terminate,
    "kill": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "raise": _raise,
}

if __name__ == "__main__":
    mock.patch("tempflax.workflow.report.write_report", lambda _: print("drew the report")).start()
    *earlier, last = json.loads(sys.argv[1])
    for one in earlier:
        with at_step(15, _FAULTS[one["fault"]]):
            print("status:", cli.dispatch(one["arguments"]), flush=True)
    sys.argv[1:] = last["arguments"]
    with at_step(15, _FAULTS[last["fault"]]):
        cli.main()
