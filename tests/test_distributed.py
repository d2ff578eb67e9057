"""Several devices and several processes. Every address here is on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import types

import faults
import jax
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from faults import SHORT, at_step, explicit, job, no_report, terminate  # noqa: F401

import tempflax
from tempflax import TempflaxError
from tempflax.errors import Interrupted
from tempflax.training.log import read_log

SHARDED = {"compute.shard_weights": True}
TRAINED = ("teacher", "student", "finetune")


@pytest.fixture(scope="module")
def config(tiny_config):
    """Dropout stays on. With one step per call, the log has every loss."""
    return tiny_config | SHORT | {"compute.precision": "fp32", "compute.steps_per_dispatch": 1}


@pytest.fixture(scope="module")
def one_device(config, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("one_device")
    tempflax.run(config, workdir)
    return workdir


def start(jobs, **environment):
    return subprocess.Popen(
        [sys.executable, faults.__file__, json.dumps(jobs)],
        env=os.environ
        | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes):
    """For each process, the status of each of its jobs and its output."""
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [
        ([*map(int, re.findall(r"^status: (\d+)", output, re.M)), process.returncode], output)
        for process, output in zip(processes, outputs, strict=True)
    ]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def two_hosts(first, second):
    address = free_address()
    hosts = [start(jobs, **explicit(address, 2, n)) for n, jobs in enumerate((first, second))]
    return finish(*hosts)


def shares_of_one_device(output):
    return [json.loads(line) for line in re.findall(r"on one device: (.*)", output)]


def assert_same_losses(workdir, reference, phases=TRAINED):
    for phase in phases:
        found, expected = (
            {record["step"]: record["loss"] for record in read_log(folder / phase)}
            for folder in (workdir, reference)
        )
        assert len(expected) > 10
        assert found == pytest.approx(expected, abs=1e-4)


def assert_same_run(workdir, reference):
    assert_same_losses(workdir, reference)
    found, expected = (pq.read_table(folder / "pseudo_labels") for folder in (workdir, reference))
    exact = ["row", "year", "label"]
    assert found.select(exact).equals(expected.select(exact))
    assert len(set(found["row"].to_pylist())) == len(found) > 250
    np.testing.assert_allclose(found["confidence"], expected["confidence"], atol=1e-3)
    scored = faults.logits(workdir)
    for name, values in faults.logits(reference).items():
        np.testing.assert_allclose(
            *(np.frombuffer(x, "f4") for x in (scored[name], values)), 0, 1e-3
        )


@pytest.fixture(scope="module")
def virtual_devices(config, tmp_path_factory):
    root = tmp_path_factory.mktemp("virtual_devices")
    with at_step(15, terminate), pytest.raises(Interrupted):
        tempflax.run(config, root / "1_to_8")
    on_eight = [
        job(config | SHARDED, root / "8_to_1", fault="terminate"),
        job(config | SHARDED, root / "1_to_8", "--until=teacher"),
        job(config | SHARDED, root / "8"),
    ]
    (eight, eight_output), (two, two_output) = finish(
        start(on_eight, JAX_NUM_CPU_DEVICES="8"),
        start([job(config, root / "2")], JAX_NUM_CPU_DEVICES="2"),
    )
    assert (eight, two) == ([75, 0, 0], [0]), eight_output + two_output
    return types.SimpleNamespace(root=root, outputs={"8": eight_output, "2": two_output})


@pytest.mark.parametrize("count", ["2", "8"])
def test_any_number_of_devices_gives_the_same_run(virtual_devices, one_device, count):
    assert f"{count} x cpu on 1 host" in virtual_devices.outputs[count]
    assert_same_run(virtual_devices.root / count, one_device)


def test_weights_and_adam_are_sharded(virtual_devices):
    (shares,) = shares_of_one_device(virtual_devices.outputs["8"])
    assert shares["params"] < 0.2 and shares["adam"] < 0.2  # An eighth, plus the small arrays.


def test_a_checkpoint_of_one_device_resumes_on_eight(virtual_devices, one_device):
    assert "teacher: resuming from step 15" in virtual_devices.outputs["8"]
    assert_same_losses(virtual_devices.root / "1_to_8", one_device, ["teacher"])


def test_a_checkpoint_of_eight_devices_resumes_on_one(virtual_devices, one_device, config, capsys):
    tempflax.run(config, virtual_devices.root / "8_to_1", until="teacher")
    assert "teacher: resuming from step 15" in capsys.readouterr().err
    assert_same_losses(virtual_devices.root / "8_to_1", one_device, ["teacher"])


def test_accumulation_gives_the_same_losses(config, one_device, tmp_path):
    tempflax.run(config | {"compute.accumulation_steps": 3}, tmp_path, until="teacher")
    assert_same_losses(tmp_path, one_device, ["teacher"])


def test_a_step_larger_than_the_host_names_accumulation(config, tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=1000))
    with pytest.raises(TempflaxError, match=r"out of memory.*compute\.accumulation_steps=2"):
        tempflax.run(config, tmp_path)


def test_a_full_device_names_accumulation(config, tmp_path):
    def exhaust(_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    with at_step(1, exhaust), pytest.raises(TempflaxError, match="accumulation_steps=2"):
        tempflax.run(config, tmp_path)


@pytest.fixture(scope="module")
def two_processes(config, tiny_data, tmp_path_factory):
    """Three wrong set-ups; SIGTERM to the second host; the rest of that run; an error there."""
    root, sharded = tmp_path_factory.mktemp("two_processes"), config | SHARDED
    other_data = {"data.unlabeled": str(tiny_data / "train.jsonl")}
    wrong = job(config, root / "wrong")
    rest = [job(sharded, root / "run", "--until=teacher"), job(config, root / "run")]
    (lead, lead_output), (other, other_output) = two_hosts(
        [wrong, wrong, wrong, job(sharded, root / "run"), *rest, wrong],
        [
            job(config | {"checkpoint.every_steps": 9}, root / "wrong"),
            job(config | other_data, root / "wrong"),
            job(config, root / "elsewhere"),
            job(sharded, root / "run", fault="terminate"),
            *rest,
            job(config, root / "wrong", fault="raise"),
        ],
    )
    assert lead == other == [1, 1, 1, 75, 0, 0, 1], lead_output + other_output
    return types.SimpleNamespace(root=root, lead=lead_output, other=other_output)


def test_two_processes_stop_together_and_give_the_same_run(two_processes, one_device):
    assert "2 x cpu on 2 host" in two_processes.lead
    assert "teacher: resuming from step 15" in two_processes.lead
    assert shares_of_one_device(two_processes.other)[0]["adam"] < 0.6
    assert_same_run(two_processes.root / "run", one_device)


def test_only_the_lead_prints_and_writes(two_processes):
    assert "macro-F1" in two_processes.lead and "macro-F1" not in two_processes.other
    assert len(list(two_processes.root.glob("run/student/events/*"))) == 1
    assert "drew the report" in two_processes.lead and "drew" not in two_processes.other
    assert not (two_processes.root / "elsewhere").exists()


@pytest.mark.parametrize(
    "message",
    [
        "The hosts differ in checkpoint.every_steps.",
        "The hosts differ in the contents of data.unlabeled",
        "Expected every host to see the same",
    ],
)
def test_hosts_that_differ_all_say_so(two_processes, message):
    assert message in two_processes.lead and message in two_processes.other


def test_an_error_on_one_host_ends_the_other(two_processes):
    assert "Only this host failed" in two_processes.other
    assert "Lost contact with another host" in two_processes.lead
    assert "Traceback" not in two_processes.lead + two_processes.other


def test_a_host_that_dies_is_an_error(config, tmp_path):
    (lead, output), (other, _) = two_hosts(
        [job(config, tmp_path)], [job(config, tmp_path, fault="kill")]
    )
    assert (lead, other) == ([1], [-signal.SIGKILL]), output
    assert "Lost contact with another host" in output
    assert faults.saved_steps(tmp_path / "teacher")
    assert not (tmp_path / "results.json").exists()


def test_a_missing_peer_is_an_error_and_only_the_given_address_is_bound(config, tmp_path):
    jobs, address = [job(config, tmp_path / "run")], free_address()
    alone = start(jobs, **explicit(address, 2, 0), TEMPFLAX_TIMEOUT="2")
    leaderless = start(jobs, **explicit(free_address(), 2, 1), TEMPFLAX_TIMEOUT="2")
    listening = []
    while not listening and alone.poll() is None:
        sockets = psutil.Process(alone.pid).net_connections()
        listening = [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN]
        time.sleep(0.1)
    for statuses, output in finish(alone, leaderless):
        assert statuses == [1] and "not all had joined after 2 s" in output, output
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    assert not (tmp_path / "run").exists()
