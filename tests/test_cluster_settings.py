"""Reading a cluster from the environment. Nothing here connects to anything."""

import socket

import jax
import pytest
from faults import explicit
from jax._src.clusters import cloud_tpu_cluster

from tempflax import TempflaxError, progress
from tempflax.training import cluster
from tempflax.training.cluster_settings import ClusterSettings, read_settings


@pytest.fixture
def environment(monkeypatch):
    def set_all(values):
        for name, value in values.items():
            monkeypatch.setenv(name, value)

    return set_all


SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NUM_NODES": "2",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NODELIST": "gpu[07-09,12],big1",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "1",
    "CUDA_VISIBLE_DEVICES": "0,1",
}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, None),
        (explicit("[::1]:9", 3, 2) | {"TEMPFLAX_TIMEOUT": "5"}, ("[::1]:9", 3, 2, 5)),
        (SLURM, ("gpu07:20112", 2, 1, 300)),
        (SLURM | {"SLURM_STEP_NODELIST": "a,b[1-2]"}, ("a:20112", 2, 1, 300)),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "4"}, ("gpu07:20112", 4, 1, 300, (1,))),
        (SLURM | {"TEMPFLAX_COORDINATOR": "localhost:9"}, ("localhost:9", 2, 1, 300)),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "1"}, None),
        (SLURM | {"TEMPFLAX_NUM_PROCESSES": "1"}, None),
    ],
)
def test_settings_come_from_the_environment(environment, values, expected):
    environment(values)
    assert read_settings() == (expected and ClusterSettings(*expected))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"TEMPFLAX_NUM_PROCESSES": "2"}, "no TEMPFLAX_COORDINATOR or TEMPFLAX_PROCESS_ID"),
        ({"TEMPFLAX_COORDINATOR": "localhost:9"}, "no TEMPFLAX_NUM_PROCESSES"),
        (explicit("localhost:9", 2, 2), "expected 0 to 1"),
        (explicit("localhost:9", 1, 1), "expected 0 to 0"),
        (explicit("localhost:9", "two", 0), "expected a whole number"),
        (explicit("localhost", 2, 0), "expected HOST:PORT"),
        ({"SLURM_JOB_NUM_NODES": "2"}, "Start it with srun"),
        ({"OMPI_COMM_WORLD_SIZE": "4"}, "one of 4 processes"),
        ({"TPU_WORKER_HOSTNAMES": "a,b"}, "JAX finds no TPU"),
    ],
)
def test_partial_or_inconsistent_settings_are_refused(environment, values, message):
    environment(values)
    with pytest.raises(TempflaxError, match=message):
        read_settings()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_tpu_pod_is_found(monkeypatch, workers):
    metadata = {
        "agent-worker-number": str(workers - 1),
        "worker-network-endpoints": ",".join(f"w:{n}:127.0.0.{n + 1}" for n in range(workers)),
        "tpu-env": "",
    }
    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", lambda key: (metadata[key], 200))
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", True)
    monkeypatch.delenv("TPU_SKIP_MDS_QUERY", raising=False)
    pod = ClusterSettings("127.0.0.1:8482", 2, 1, 300)
    assert read_settings() == (pod if workers == 2 else None)


def test_a_port_in_use_is_an_error(environment):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        environment(explicit(f"127.0.0.1:{taken.getsockname()[1]}", 2, 0))
        with pytest.raises(TempflaxError, match="cannot listen"):
            cluster.initialize()


def test_a_cluster_that_the_user_started_is_kept(environment, monkeypatch, capsys):
    environment({"TEMPFLAX_NUM_PROCESSES": "refused, if it were read"})
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    monkeypatch.setattr(progress, "_quiet", False)
    cluster.initialize()
    progress.say("only the lead speaks")
    assert not capsys.readouterr().err
