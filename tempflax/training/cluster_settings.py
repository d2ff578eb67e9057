"""What the environment says about a run's processes: our variables, Slurm's or a TPU pod's."""

import dataclasses
import os
import re

from tempflax.errors import TempflaxError

COORDINATOR = "TEMPFLAX_COORDINATOR"
NUM_PROCESSES = "TEMPFLAX_NUM_PROCESSES"
PROCESS_ID = "TEMPFLAX_PROCESS_ID"
TIMEOUT = "TEMPFLAX_TIMEOUT"

_REQUIRED = (COORDINATOR, NUM_PROCESSES, PROCESS_ID)
_OTHER_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE")
_FIX = f"Set {', '.join(_REQUIRED)} on every host, or {NUM_PROCESSES}=1 to run on one."


@dataclasses.dataclass(frozen=True)
class ClusterSettings:
    coordinator: str  # HOST:PORT of process 0.
    processes: int
    process_id: int
    timeout: int
    local_devices: tuple[int, ...] | None = None  # None: all that the process can see.


def read_settings() -> ClusterSettings | None:
    """None for a run in one process. Our own variables override what is detected."""
    given = {name: os.environ[name] for name in _REQUIRED if os.environ.get(name)}
    timeout = _number(TIMEOUT, os.environ.get(TIMEOUT) or "300", 1)
    if given.get(NUM_PROCESSES) == "1" and given.get(PROCESS_ID, "0") == "0":
        return None
    values = given if len(given) == len(_REQUIRED) else (_slurm() or _tpu_pod(timeout)) | given
    if not values:
        _refuse_unjoined_hosts()
        return None
    if missing := [name for name in _REQUIRED if name not in values]:
        raise TempflaxError(f"Found {' and '.join(values)} but no {' or '.join(missing)}. {_FIX}")
    processes = _number(NUM_PROCESSES, values[NUM_PROCESSES], 1)
    process_id = _number(PROCESS_ID, values[PROCESS_ID], 0)
    if process_id >= processes:
        raise TempflaxError(
            f"{PROCESS_ID}: expected 0 to {processes - 1}, as {NUM_PROCESSES} is {processes}; "
            f"found {process_id}."
        )
    host, _, port = values[COORDINATOR].rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise TempflaxError(
            f"{COORDINATOR}: expected HOST:PORT of process 0; found {values[COORDINATOR]!r}."
        )
    return ClusterSettings(values[COORDINATOR], processes, process_id, timeout, _slurm_gpu())


def _number(name: str, text: str, lowest: int) -> int:
    if not text.isdecimal() or int(text) < lowest:
        raise TempflaxError(
            f"{name}: expected a whole number of at least {lowest}; found {text!r}."
        )
    return int(text)


def _count(name: str) -> int:
    return _number(name, os.environ.get(name) or "1", 0)


def _slurm() -> dict[str, str]:
    if _count("SLURM_STEP_NUM_TASKS") <= 1:
        return {}
    nodes = os.environ["SLURM_STEP_NODELIST"]  # Such as gpu[07-09,12],big1.
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]
    port = 20000 + (16 * _count("SLURM_JOB_ID") + _count("SLURM_STEP_ID")) % 10000
    return {
        COORDINATOR: f"{first}:{port}",
        NUM_PROCESSES: os.environ["SLURM_STEP_NUM_TASKS"],
        PROCESS_ID: os.environ["SLURM_PROCID"],
    }


def _slurm_gpu() -> tuple[int, ...] | None:
    """A task that has its node to itself drives every GPU. Tasks that share one take one each."""
    shares_node = _count("SLURM_STEP_NUM_TASKS") > _count("SLURM_STEP_NUM_NODES")
    sees_several = "," in os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return (_count("SLURM_LOCALID"),) if shares_node and sees_several else None


def _tpu_pod(timeout: int) -> dict[str, str]:
    # JAX's public way in would bind every interface. These ask for metadata only on a TPU VM.
    from jax._src.clusters import GceTpuCluster, GkeTpuCluster

    try:
        pod = next((kind for kind in (GkeTpuCluster, GceTpuCluster) if kind.is_env_present()), None)
        if pod is None or (processes := pod.get_process_count()) == 1:
            return {}
        return {
            COORDINATOR: pod.get_coordinator_address(timeout, None),
            NUM_PROCESSES: str(processes),
            PROCESS_ID: str(pod.get_process_id()),
        }
    except (OSError, RuntimeError, ValueError) as error:
        raise TempflaxError(f"The TPU's workers could not be found ({error}). {_FIX}") from error


def _refuse_unjoined_hosts() -> None:
    if "SLURM_STEP_NUM_TASKS" not in os.environ and _count("SLURM_JOB_NUM_NODES") > 1:
        raise TempflaxError(
            f"This Slurm job has {_count('SLURM_JOB_NUM_NODES')} nodes, but tempflax was started "
            f"on only one. Start it with srun, or set {NUM_PROCESSES}=1 to run on one."
        )
    if "," in os.environ.get("TPU_WORKER_HOSTNAMES", ""):
        raise TempflaxError(
            "TPU_WORKER_HOSTNAMES names several workers, but JAX finds no TPU. Install tempflax's "
            f"tpu extra, or set {NUM_PROCESSES}=1 to run on one."
        )
    for name in _OTHER_COUNTS:
        if _count(name) > 1:
            raise TempflaxError(f"{name} says that this is one of {_count(name)} processes. {_FIX}")
