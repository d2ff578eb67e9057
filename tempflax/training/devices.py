"""The device mesh, and the choices that depend on the hardware."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Literal, TypeVar

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from tempflax.cache import cache_folder
from tempflax.training.memory import return_freed_memory

T = TypeVar("T")

_CPU_COMPILER_OPTIONS = {
    # The kernel library gets the products only; XLA's own loops are quicker for the rest.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # Keeps the model's optimization barriers until fusion, which is what they are there to stop.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_prefer_vector_width": 512,
}
_SMALLEST_SHARDED_WEIGHT = 1024


@dataclasses.dataclass(frozen=True)
class Devices:
    """Every device of every host, along one axis that batches are split over."""

    mesh: Mesh

    @classmethod
    def available(cls, count: int | None = None) -> "Devices":
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
        return cls(Mesh(np.array(devices[:count]), ("data",), axis_types=(AxisType.Auto,)))

    @property
    def count(self) -> int:
        return self.mesh.size

    @property
    def first(self) -> Any:
        return self.mesh.local_devices[0]

    @property
    def is_cpu(self) -> bool:
        return self.first.platform == "cpu"

    @functools.cached_property
    def local_places(self) -> list[int]:
        """Where this host's devices lie along the axis."""
        devices = list(self.mesh.devices.flat)
        return [devices.index(device) for device in self.mesh.local_devices]

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    def split_along(self, axis: int) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*[None] * axis, "data"))

    def weight_sharding(self, shape: tuple[int, ...], shard: bool) -> NamedSharding:
        axes = [axis for axis, size in enumerate(shape) if size % self.count == 0]
        if shard and axes and math.prod(shape) >= _SMALLEST_SHARDED_WEIGHT:
            return self.split_along(axes[-1])
        return self.replicated

    def put(self, tree: T, shard: bool = False) -> T:
        """Places arrays of which every host has the whole."""

        def put_one(array: np.ndarray) -> jax.Array:
            sharding = self.weight_sharding(array.shape, shard)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(lambda array: put_one(np.asarray(array)), tree)

    def put_shards(self, tree: T, axis: int = 0) -> T:
        """Places arrays of which each host has its own devices' part along `axis`."""
        sharding = self.split_along(axis)
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        compiler_options = _CPU_COMPILER_OPTIONS if self.is_cpu else None
        return jax.jit(function, compiler_options=compiler_options, **options)

    def uses_bf16(self, precision: str) -> bool:
        if precision != "auto":
            return precision == "bf16"
        if self.is_cpu:
            return _cpu_has("avx512_bf16")
        capability = str(getattr(self.first, "compute_capability", ""))
        return not capability[:1].isdigit() or float(capability) >= 8  # NVIDIA: from Ampere on.

    def float_precision(self, precision: str) -> Literal["bf16", "fp32"]:
        return "bf16" if self.uses_bf16(precision) else "fp32"

    def uses_int8(self, precision: str) -> bool:
        """For prediction, and only where it is known to win: older kernels are slower than bf16."""
        is_measured = self.is_cpu and _cpu_has("avx512_bf16") and not _cpu_has("amx_bf16")
        return precision == "auto" and is_measured and jax.__version_info__ >= (0, 12, 2)

    def describe(self) -> str:
        return f"{self.count} x {self.first.device_kind} on {jax.process_count()} host(s)"


class Programs:
    """A jitted function's executables, one for each key, with a clock on their compilation."""

    def __init__(self, jitted: Any, devices: Devices) -> None:
        self._jitted, self._devices = jitted, devices
        self.compiled: dict[Hashable, Any] = {}
        self.compile_seconds = 0.0

    def run(self, key: Hashable, *arguments: Any) -> Any:
        if key not in self.compiled:
            started = time.perf_counter()
            program = self._jitted.lower(*arguments).compile()
            self.compile_seconds += time.perf_counter() - started
            if self._devices.is_cpu:  # There the system would kill the process, with no message.
                sizes = program.memory_analysis()
                needed = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
                if needed > psutil.virtual_memory().total:
                    raise MemoryError(f"a step needs {needed / 1e9:.0f} GB")
            self.compiled[key] = program
            return_freed_memory()
        return self.compiled[key](*arguments)


def _cpu_has(feature: str) -> bool:
    features = Path("/proc/cpuinfo")
    return features.exists() and feature in features.read_text()


def to_host(tree: T) -> T:
    if jax.process_count() == 1:
        return jax.tree.map(np.asarray, tree)
    return multihost_utils.process_allgather(tree, tiled=True)
