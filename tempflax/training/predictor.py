"""The jitted forward pass, for prediction and for pseudo-labelling under drawn years."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tempflax.background import prefetch
from tempflax.config import ComputeConfig
from tempflax.data.packing import Batch, Examples, build_batch
from tempflax.data.predict_batches import plan_batches
from tempflax.data.ragged import Ragged
from tempflax.data.tokens import Prefixes, assemble
from tempflax.errors import TempflaxError
from tempflax.model.encoder import Encoder, Params
from tempflax.model.spec import ModelSpec
from tempflax.training.devices import Devices, Programs

_CPU_SHARD_TOKENS = 1024  # Activations then stay in the cache.
_ACCELERATOR_SHARD_TOKENS = 32768
_BATCHES_IN_FLIGHT = 2

OnProgress = Callable[[int], None] | None


class YearDraw(NamedTuple):
    seed: int
    first: int
    last: int

    def years(self, rows: jax.Array | np.ndarray) -> jax.Array:
        """Uniform from first to last, both included; a function of the seed and the row alone."""

        def draw(row: jax.Array) -> jax.Array:
            key = jax.random.fold_in(jax.random.key(self.seed), row)
            return jax.random.randint(key, (), self.first, self.last + 1)

        return jnp.vectorize(draw)(rows)


@functools.lru_cache(8)
def jitted_forward(encoder: Encoder, devices: Devices) -> Any:
    def forward(
        params: Params, batch: Batch, prefixes: Prefixes, draw: YearDraw | None
    ) -> tuple[Any, Any]:
        if draw is not None:
            batch = batch._replace(years=draw.years(batch.indices))  # type: ignore[arg-type]
        return encoder.apply({"params": params}, assemble(batch, prefixes)), batch.years

    return devices.jit(forward, out_shardings=devices.replicated)


def _aligned_copy(array: np.ndarray, dtype: Any) -> np.ndarray:
    """A CPU device adopts this as it is. Its own copy would lack NumPy's huge pages."""
    size = array.size * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Predictor:
    def __init__(
        self,
        spec: ModelSpec,
        params: Params,
        prefixes: Prefixes,
        compute: ComputeConfig,
        devices: Devices,
    ) -> None:
        bf16 = devices.uses_bf16(compute.precision)

        def place(path: Any, array: Any) -> jax.Array:
            is_operand = path[0].key.startswith("layer_") and path[-1].key == "kernel"
            dtype = jnp.bfloat16 if bf16 and is_operand else np.float32  # Cast once, not per call.
            if isinstance(array, jax.Array):
                return array.astype(dtype)
            return devices.put(_aligned_copy(array, dtype))

        self._params = jax.tree.map_with_path(place, params)
        self.programs = Programs(jitted_forward(Encoder(spec, bf16), devices), devices)
        self._spec, self._pack, self._devices = spec, compute.pack, devices
        self.prefixes, self._device_prefixes = prefixes, devices.put(prefixes)
        self.tokens = self.cells = 0  # So far; cells are tokens and padding.

    def logits(
        self, bodies: Ragged, years: np.ndarray, on_progress: OnProgress = None
    ) -> np.ndarray:
        return self._run(bodies, years, np.arange(len(years)), None, on_progress)[0]

    def logits_under_drawn_years(
        self, bodies: Ragged, rows: np.ndarray, draw: YearDraw, on_progress: OnProgress = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and the years that the device drew for `rows` and wrote into the tokens."""
        room_for = np.full(len(rows), self.prefixes.longest_year(draw.first, draw.last))
        return self._run(bodies, room_for, rows, self._devices.put(draw), on_progress)

    def _run(
        self,
        bodies: Ragged,
        years: np.ndarray,
        rows: np.ndarray,
        draw: YearDraw | None,
        on_progress: OnProgress,
    ) -> tuple[np.ndarray, np.ndarray]:
        examples = Examples(bodies, years, self.prefixes.text_lengths(bodies.lengths, years))
        logits = np.full((len(examples), self._spec.num_labels), np.nan, np.float32)
        read_years = np.zeros(len(examples), np.int16)
        in_flight: collections.deque[tuple[np.ndarray, Any]] = collections.deque()

        def collect() -> None:
            indices, outputs = in_flight.popleft()
            is_text = indices >= 0
            for whole, part in zip((logits, read_years), outputs, strict=True):
                whole[indices[is_text]] = np.asarray(part)[is_text]
            if on_progress:
                on_progress(int(is_text.sum()))

        for indices, batch in prefetch(self._batches(examples, rows)):
            key = batch.slots.shape, draw is None
            outputs = self.programs.run(key, self._params, batch, self._device_prefixes, draw)
            in_flight.append((indices, outputs))
            if len(in_flight) > _BATCHES_IN_FLIGHT:
                collect()
        while in_flight:
            collect()
        if not np.isfinite(logits).all():
            raise TempflaxError(
                "The model's outputs are not finite. Train it again with a lower learning rate."
            )
        return logits, read_years

    def _batches(self, examples: Examples, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
        devices = self._devices
        shard_tokens = _CPU_SHARD_TOKENS if devices.is_cpu else _ACCELERATOR_SHARD_TOKENS
        self.tokens += int(examples.lengths.sum())
        for shape, shards in plan_batches(
            examples.lengths, devices.count, shard_tokens, self._pack
        ):
            indices = np.full((devices.count, shape.slots), -1)
            for slots, shard in zip(indices, shards, strict=True):
                texts = [index for row in shard for index in row]
                slots[: len(texts)] = texts
            batch = build_batch(examples, [shards[place] for place in devices.local_places], shape)
            batch = batch._replace(indices=rows[batch.indices].astype(np.int32))
            self.cells += devices.count * shape.rows * shape.length
            yield indices, devices.put_shards(batch)
