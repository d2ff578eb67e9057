"""The jitted forward pass, for prediction and for pseudo-labelling under drawn years."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tempflax.background import prefetch
from tempflax.config import ComputeConfig
from tempflax.data.dates import FIRST_YEAR
from tempflax.data.packing import Batch, Examples, build_batch
from tempflax.data.predict_batches import plan_batches
from tempflax.data.ragged import Ragged
from tempflax.data.tokens import Prefixes, assemble
from tempflax.errors import TempflaxError
from tempflax.model.encoder import Encoder, Params, with_int8_kernels
from tempflax.model.spec import ModelSpec
from tempflax.training.devices import Devices, Programs
from tempflax.training.vocabulary import Vocabulary

_CPU_SHARD_ACTIVATIONS = 1024 * 768  # Tokens times width. This much stays in the cache.
# Attention scores over all heads. With more, each call maps and faults in fresh scratch memory.
_CPU_SHARD_SCORES = 2_400_000
_ACCELERATOR_SHARD_TOKENS = 32768
_BATCHES_IN_FLIGHT = 2
_FEWEST_INT8_TOKENS = 2**16  # Fewer would not repay rounding the weights and compiling again.
_NARROWEST_INT8_ENCODER = 768  # In a narrower one, the rounding costs most of what it saves.
_RECHECKED_SHARE = 0.03  # The closest calls, which int8 could tip, are made again in bf16.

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
def jitted_forward(spec: ModelSpec, bf16: bool, devices: Devices, embeds: bool) -> Any:
    def forward(
        params: Params, batch: Batch, prefixes: Prefixes, draw: YearDraw | None
    ) -> tuple[Any, Any]:
        if draw is not None:
            batch = batch._replace(years=draw.years(batch.indices))  # type: ignore[arg-type]
        table_rows = len(params["embeddings"]["words"])
        encoder = Encoder(dataclasses.replace(spec, vocab_size=table_rows), bf16, embeds)
        return encoder.apply({"params": params}, assemble(batch, prefixes)), batch.years

    return devices.jit(forward, out_shardings=devices.replicated)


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

        def place(path: Any, array: Any) -> Any:
            if bf16 and path[0].key.startswith("layer_") and path[-1].key == "kernel":
                array = array.astype(jnp.bfloat16)  # Once, rather than in every call.
            # The word table stays on the host, and each call sends only the rows that it needs.
            stays = isinstance(array, jax.Array) or path[-1].key == "words"
            return array if stays else devices.put(array)

        self._params = jax.tree.map_with_path(place, params)
        self.programs = Programs(jitted_forward(spec, bf16, devices, False), devices)
        self._embedding_programs = Programs(jitted_forward(spec, bf16, devices, True), devices)
        self._spec, self._pack, self._devices = spec, compute.pack, devices
        is_wide = spec.hidden_size >= _NARROWEST_INT8_ENCODER
        self._may_use_int8 = is_wide and devices.uses_int8(compute.precision)
        self.prefixes = prefixes
        self.tokens = self.cells = 0  # So far; cells are tokens and padding.

    def logits(
        self, bodies: Ragged, years: np.ndarray, on_progress: OnProgress = None
    ) -> np.ndarray:
        return self._classify(bodies, years, np.arange(len(years)), None, on_progress)[0]

    def logits_under_drawn_years(
        self, bodies: Ragged, rows: np.ndarray, draw: YearDraw, on_progress: OnProgress = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and the years that the device drew for `rows` and wrote into the tokens."""
        room_for = np.full(len(rows), self.prefixes.longest_year(draw.first, draw.last))
        return self._classify(bodies, room_for, rows, self._devices.put(draw), on_progress)

    def embeddings(self, bodies: Ragged, on_progress: OnProgress = None) -> np.ndarray:
        """A vector for each text, read without a year."""
        years = np.full(len(bodies), FIRST_YEAR)
        return self._run(bodies, years, np.arange(len(years)), None, on_progress, embeds=True)[0]

    def _classify(
        self,
        bodies: Ragged,
        years: np.ndarray,
        rows: np.ndarray,
        draw: YearDraw | None,
        on_progress: OnProgress,
    ) -> tuple[np.ndarray, np.ndarray]:
        tokens = self.prefixes.examples(bodies, years).lengths.sum()
        int8 = self._may_use_int8 and tokens >= _FEWEST_INT8_TOKENS
        logits, read_years = self._run(bodies, years, rows, draw, on_progress, int8=int8)
        if int8:
            leads = np.ptp(np.sort(logits)[:, -2:], axis=-1)
            close = np.argsort(leads, kind="stable")[: math.ceil(_RECHECKED_SHARE * len(leads))]
            logits[close] = self._run(bodies.take(close), years[close], rows[close], draw, None)[0]
        return logits, read_years

    @functools.cached_property
    def _int8_layers(self) -> Params:
        convert = self._devices.jit(with_int8_kernels)
        return {name: convert(part) for name, part in self._params.items() if "layer_" in name}

    def _run(
        self,
        bodies: Ragged,
        years: np.ndarray,
        rows: np.ndarray,
        draw: YearDraw | None,
        on_progress: OnProgress,
        embeds: bool = False,
        int8: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        programs, width, prefixes = self.programs, self._spec.num_labels, self.prefixes
        if embeds:
            programs, width = self._embedding_programs, self._spec.hidden_size
            prefixes = prefixes._replace(lengths=np.ones_like(prefixes.lengths))  # Only the start.
        params, placed_prefixes, bodies = self._with_rows_for(bodies, prefixes)
        if int8:
            params = params | self._int8_layers
        examples = prefixes.examples(bodies, years)
        logits = np.full((len(examples), width), np.nan, np.float32)
        read_years = np.zeros(len(examples), np.int16)
        in_flight: collections.deque[tuple[np.ndarray, Any]] = collections.deque()

        def collect() -> None:
            indices, outputs = in_flight.popleft()
            is_text = indices >= 0
            texts = indices[is_text]
            logits[texts], read_years[texts] = (np.asarray(part)[is_text] for part in outputs)
            if on_progress:
                on_progress(int(is_text.sum()))

        for indices, batch in prefetch(self._batches(examples, rows)):
            key = batch.slots.shape, len(params["embeddings"]["words"]), draw is None, int8
            outputs = programs.run(key, params, batch, placed_prefixes, draw)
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

    def _with_rows_for(self, bodies: Ragged, prefixes: Prefixes) -> tuple[Params, Prefixes, Ragged]:
        put = self._devices.put
        if isinstance(self._params["embeddings"]["words"], jax.Array):
            return self._params, put(prefixes), bodies
        used = [bodies.values, prefixes.ids, prefixes.end_id]
        # Coarse sizes, since each is compiled.
        multiple = 4096 if len(bodies.values) < 3000 else 32768
        vocabulary = Vocabulary(used, self._spec.vocab_size, multiple)
        params = vocabulary.shrink(self._params)
        params["embeddings"]["words"] = put(params["embeddings"]["words"])
        return params, put(vocabulary.renumber_prefixes(prefixes)), vocabulary.renumber(bodies)

    def _batches(self, examples: Examples, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Batch]]:
        devices = self._devices
        shard_tokens, shard_pairs = _ACCELERATOR_SHARD_TOKENS, math.inf
        if devices.is_cpu:
            shard_tokens = _CPU_SHARD_ACTIVATIONS // max(self._spec.hidden_size, 96)
            shard_pairs = _CPU_SHARD_SCORES / self._spec.num_attention_heads
        self.tokens += int(examples.lengths.sum())
        for shape, shards in plan_batches(
            examples.lengths, devices.count, shard_tokens, self._pack, shard_pairs
        ):
            indices = np.full((devices.count, shape.slots), -1)
            for slots, shard in zip(indices, shards, strict=True):
                texts = [index for row in shard for index in row]
                slots[: len(texts)] = texts
            batch = build_batch(examples, [shards[place] for place in devices.local_places], shape)
            batch = batch._replace(indices=rows[batch.indices].astype(np.int32))
            self.cells += devices.count * shape.rows * shape.length
            yield indices, devices.put_shards(batch)
