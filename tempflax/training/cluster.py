"""Joining the processes of a run on several hosts, and keeping them in agreement."""

import contextlib
import json
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
import xxhash
from jax.experimental import multihost_utils

from tempflax import progress
from tempflax.errors import TempflaxError
from tempflax.training import cluster_settings
from tempflax.training.cluster_settings import ClusterSettings

_LONGEST_SILENCE_SECONDS = 100
_LEAVE_SECONDS = 3


def initialize() -> None:
    """Joins the other processes, if the environment names any. Call it before using JAX."""
    if not jax.distributed.is_initialized() and (settings := cluster_settings.read_settings()):
        _join(settings)
    if not is_lead():
        progress.set_quiet(True)


def leave() -> None:
    """Says goodbye to hosts that are stopping too, which JAX would otherwise abort."""
    with contextlib.suppress(TimeoutError, RuntimeError):
        _within(_LEAVE_SECONDS, jax.distributed.shutdown)


def is_lead() -> bool:
    """Whether this is the one process that writes results."""
    return jax.process_index() == 0


def barrier(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


def any_host(*flags: bool) -> list[bool]:
    """For each flag, whether any process has it set. Every process must call this."""
    return [bool(column.any()) for column in _gather(np.array(flags)).T]


def from_lead(number: int) -> int:
    return int(_gather(np.array(number, np.uint32))[0])


def check_same(values: Mapping[str, Any]) -> None:
    """Raises on every host unless all of them hold the same values."""
    texts = [json.dumps(value).encode() for value in values.values()]
    hashes = _gather(np.array([xxhash.xxh32_intdigest(text) for text in texts], np.uint32))
    differs = (hashes != hashes[0]).any(axis=0)
    if names := [name for name, flag in zip(values, differs, strict=True) if flag]:
        raise TempflaxError(
            f"The hosts differ in {'; '.join(names)}. Start the same command on the same files "
            "on every host."
        )


def is_lost_host(error: BaseException | None) -> bool:
    """JAX has no class for these errors, but they name the library that failed."""
    is_from_jax = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return is_from_jax and any(name in str(error) for name in ("Gloo", "NCCL", "Coordination"))


@contextlib.contextmanager
def explaining_lost_hosts() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_lost_host(error):
            raise
        raise TempflaxError(
            "Lost contact with another host; if it stopped on an error, its output says why. "
            f"The same command resumes. ({str(error).splitlines()[0][:200]})"
        ) from error


def _gather(array: np.ndarray) -> np.ndarray:
    """Every process's `array`, along a new first axis."""
    return array[None] if jax.process_count() == 1 else multihost_utils.process_allgather(array)


def _join(settings: ClusterSettings) -> None:
    bind_address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or settings.coordinator
    if settings.process_id == 0:
        _check_can_listen(bind_address)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.

    def connect() -> int:
        jax.distributed.initialize(
            settings.coordinator,
            settings.processes,
            settings.process_id,
            settings.local_devices,
            cluster_detection_method="deactivate",
            coordinator_bind_address=bind_address,
            # When JAX's own time is up it aborts the process, so ours must be up first.
            initialization_timeout=settings.timeout + 30,
            heartbeat_timeout_seconds=min(settings.timeout, _LONGEST_SILENCE_SECONDS),
            shutdown_timeout_seconds=settings.timeout,
        )
        return jax.process_count()

    expected = f"Expected {settings.processes} processes at {settings.coordinator}"
    try:
        found = _within(settings.timeout, connect)
    except TimeoutError:
        raise TempflaxError(
            f"{expected}; not all had joined after {settings.timeout} s. Check that each one "
            f"started, with its own id, and can reach that address, or raise "
            f"{cluster_settings.TIMEOUT}."
        ) from None
    except RuntimeError as error:  # Such as JAX having been used already.
        raise TempflaxError(f"{expected}; could not join them: {error}") from error
    if found != settings.processes:
        raise TempflaxError(f"{expected}; found devices on {found}. Check each host's devices.")


def _check_can_listen(address: str) -> None:
    """JAX crashes on an address that it cannot bind."""
    host, _, port = address.rpartition(":")
    try:
        family, *_, resolved = socket.getaddrinfo(host.strip("[]"), port)[0]
        socket.create_server(resolved, family=family).close()
    except OSError as error:
        raise TempflaxError(
            f"Process 0 cannot listen on {address} ({error.strerror}). Set "
            f"{cluster_settings.COORDINATOR} to an address of its host and a free port."
        ) from error


def _within(seconds: float, call: Callable[[], Any]) -> Any:
    """Raises TimeoutError if `call` takes longer. Its thread does not keep the process alive."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result(seconds)
