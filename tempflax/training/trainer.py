"""Feeds packed steps to the device, and keeps the training state there."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from tempflax.config import ComputeConfig
from tempflax.data.dates import FIRST_YEAR
from tempflax.data.packing import Examples, Shape, Shard, build_batch, round_up_doubling
from tempflax.data.targets import Targets
from tempflax.data.tokens import Prefixes
from tempflax.data.train_batches import StepOrder, StepPacker
from tempflax.errors import TempflaxError
from tempflax.model.encoder import Encoder, Params
from tempflax.model.spec import ModelSpec
from tempflax.training.devices import Devices, Programs, to_host
from tempflax.training.memory import return_freed_memory
from tempflax.training.predictor import Predictor
from tempflax.training.step import StepInputs, initial_state, jitted_steps
from tempflax.training.vocabulary import Vocabulary

_MOST_STEPS_PER_DISPATCH = 32
# On a CPU each call maps its scratch memory afresh, which several steps must share the cost of.
# A signal waits for the call to end, so a call is still only seconds long.
_CPU_FLOPS_PER_DISPATCH = 9e12
_CPU_TOKENS_PER_PART = 3072


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What differs between phases, besides their data and first weights."""

    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    warmup: float = 0.0
    cosine: bool = False

    def rate(self, step: int) -> float:
        warmup_steps = round(self.warmup * self.steps)
        if step < warmup_steps:
            return self.learning_rate * (step + 1) / warmup_steps
        done = (step - warmup_steps) / (self.steps - warmup_steps)
        return self.learning_rate * (0.5 + 0.5 * math.cos(math.pi * done) if self.cosine else 1)


class Dispatch(NamedTuple):
    """Consecutive steps of one shape, ready on the device."""

    steps: range
    shape: Shape
    inputs: StepInputs
    tokens: int
    cells: int  # Tokens and padding.


class Trainer:
    def __init__(
        self,
        spec: ModelSpec,
        load_start: Callable[[], Params],
        examples: Examples,
        targets: Targets,
        prefixes: Prefixes,
        recipe: Recipe,
        compute: ComputeConfig,
        devices: Devices,
        dev: Examples | None = None,
    ) -> None:
        """`load_start` is called again at the end, so that the whole table need not be held."""
        self.recipe, self.devices, self._compute = recipe, devices, compute
        self._load_start, self._targets, self._dev = load_start, targets, dev
        used = [np.asarray(prefixes.end_id)]
        for texts in filter(None, (examples, dev)):
            used += [texts.bodies.values, prefixes.ids[np.unique(texts.years) - FIRST_YEAR]]
        if not compute.compact_embeddings:
            used = [np.arange(spec.vocab_size)]
        self._vocabulary = Vocabulary(used, spec.vocab_size)
        self._spec = dataclasses.replace(spec, vocab_size=len(self._vocabulary))
        self._examples = dataclasses.replace(
            examples, bodies=self._vocabulary.renumber(examples.bodies)
        )
        self._prefixes = self._vocabulary.renumber_prefixes(prefixes)
        self._device_prefixes = devices.put(self._prefixes)

        tokens = round(examples.lengths.mean() * recipe.batch_size)
        parts, stack = 1, _MOST_STEPS_PER_DISPATCH
        if devices.is_cpu:
            parts = round_up_doubling(tokens / devices.count / _CPU_TOKENS_PER_PART, 1)
            flops = 3 * spec.forward_flops(tokens, recipe.batch_size)
            stack = min(stack, math.ceil(_CPU_FLOPS_PER_DISPATCH / flops))
        self._parts = compute.accumulation_steps or parts
        self._stack = compute.steps_per_dispatch or stack
        self._order = StepOrder(examples.lengths, recipe.batch_size, recipe.steps, recipe.seed)
        shards = self._parts * devices.count
        self._packer = StepPacker(
            examples.lengths, recipe.batch_size, shards, spec.hidden_size, compute.pack
        )

        encoder = Encoder(self._spec, devices.uses_bf16(compute.precision))
        self.programs = Programs(jitted_steps(encoder, devices, compute.shard_weights), devices)
        with self.explaining_memory():
            params = self._vocabulary.shrink(load_start())
            self.state = initial_state(params, devices, compute.shard_weights)

    @property
    def compile_seconds(self) -> float:
        return self.programs.compile_seconds

    def dispatches(self, start: int, ends_call: Callable[[int], bool]) -> Iterator[Dispatch]:
        """The steps from `start` on. No call runs past a count of steps that `ends_call`."""
        group: list[list[Shard]] = []
        group_shape = Shape(0, 0, 0)
        for step in range(start, self.recipe.steps):
            shape, shards = self._packer(self._order[step])
            if group and (shape != group_shape or len(group) == self._stack or ends_call(step)):
                yield self._prepare(range(step - len(group), step), group_shape, group)
                group = []
            group.append(shards)
            group_shape = shape
        if group:
            end = self.recipe.steps
            yield self._prepare(range(end - len(group), end), group_shape, group)

    def launch(self, dispatch: Dispatch) -> jax.Array:
        """Starts the steps and returns their losses, without waiting for them."""
        count = self.devices.put(np.int32(len(dispatch.steps)))
        arguments = self.state, dispatch.inputs, count, self._device_prefixes
        self.state, losses = self.programs.run(dispatch.shape, *arguments)
        return losses

    def dev_logits(self) -> np.ndarray:
        assert self._dev is not None
        predictor = Predictor(
            self._spec, self.state["params"], self._prefixes, self._compute, self.devices
        )
        return predictor.logits(self._vocabulary.renumber(self._dev.bodies), self._dev.years)

    def finish(self, params: Params | None = None) -> Params:
        """Frees the device and returns the whole model: `params`, or else the current ones."""
        trained = to_host(params or self.state["params"])
        self.state = {}
        return_freed_memory()
        return self._vocabulary.expand(trained, self._load_start())

    @contextlib.contextmanager
    def explaining_memory(self) -> Iterator[None]:
        try:
            yield
        except (jax.errors.JaxRuntimeError, MemoryError) as error:
            is_memory = "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
            if not (is_memory or isinstance(error, MemoryError)):
                raise
            raise TempflaxError(
                f"Training ran out of memory ({str(error).partition(chr(10))[0]}). Run again with "
                f"--config.compute.accumulation_steps={2 * self._parts} or more: each step is then "
                "split into smaller parts, with the same result."
            ) from error

    def _prepare(self, steps: range, shape: Shape, group: list[list[Shard]]) -> Dispatch:
        count, places = self.devices.count, self.devices.local_places
        ours = [
            shards[part * count + place]
            for shards in group
            for part in range(self._parts)
            for place in places
        ]
        unused = self._stack - len(group)
        ours += [[]] * (unused * self._parts * len(places))
        batch = jax.tree.map(
            lambda x: x.reshape(self._stack, self._parts, len(places), *x.shape[1:]),
            build_batch(self._examples, ours, shape),
        )
        rates = np.array([self.recipe.rate(step) for step in steps] + [0] * unused, np.float32)
        keys = [np.random.SeedSequence([self.recipe.seed, s]).generate_state(1)[0] for s in steps]
        targets = self._targets[batch.indices]
        inputs = StepInputs(
            *self.devices.put_shards((batch, targets.classes, targets.shares), axis=2),
            *self.devices.put((rates, np.array(keys + [0] * unused, np.uint32))),
        )
        texts = [index for shards in group for shard in shards for row in shard for index in row]
        cells = len(group) * self._parts * count * shape.rows * shape.length
        return Dispatch(steps, shape, inputs, int(self._examples.lengths[texts].sum()), cells)
