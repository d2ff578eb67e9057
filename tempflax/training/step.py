"""The jitted training step: several Adam updates per call to the device."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tempflax.data.packing import Batch
from tempflax.data.tokens import Prefixes, assemble
from tempflax.model import ops
from tempflax.model.encoder import Encoder, Params
from tempflax.training.devices import Devices

State = dict[str, Any]  # "params", and Adam's state under "adam".


class StepInputs(NamedTuple):
    """All that one step reads. A call takes a stack of them, along a new first axis."""

    batch: Batch  # [accumulation steps, devices, ...]
    classes: np.ndarray  # [accumulation steps, devices, slots, width], as in `Targets`.
    shares: np.ndarray
    learning_rate: np.ndarray
    dropout_key: np.ndarray


def initial_state(params: Params, devices: Devices, shard: bool) -> State:
    shapes = jax.eval_shape(optax.adam(0.0).init, params)
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return devices.put({"params": params, "adam": zeros}, shard)


def loss_and_gradients(
    encoder: Encoder, params: Params, inputs: StepInputs, prefixes: Prefixes
) -> tuple[jax.Array, Params]:
    """Of the mean cross-entropy over the step's examples, however they are split."""
    examples = (inputs.batch.indices >= 0).sum()

    @jax.value_and_grad
    def part_loss(params: Params, batch: Batch, classes: jax.Array, shares: jax.Array) -> jax.Array:
        keys = ops.fold_in(jnp.asarray(inputs.dropout_key), jnp.asarray(batch.indices))
        logits = encoder.apply({"params": params}, assemble(batch, prefixes), keys)
        logs = jnp.take_along_axis(jax.nn.log_softmax(jnp.asarray(logits)), classes, -1)
        losses = -(shares * logs).sum(-1)
        return jnp.where(batch.indices >= 0, losses, 0.0).sum() / examples

    parts = inputs.batch, inputs.classes, inputs.shares
    if len(inputs.classes) == 1:
        return part_loss(params, *jax.tree.map(lambda x: x[0], parts))

    def accumulate(total: Any, part: Any) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, part_loss(params, *part)), None

    return jax.lax.scan(accumulate, (jnp.zeros(()), optax.tree.zeros_like(params)), parts)[0]


@functools.lru_cache(8)
def jitted_steps(encoder: Encoder, devices: Devices, shard: bool) -> Any:
    """`(state, stacked inputs, count, prefixes) -> (state, losses)`, for the first `count` steps.

    The count is a run-time value, so a short last call needs no program of its own.
    """

    def keep_sharded(array: jax.Array) -> jax.Array:
        return jax.lax.with_sharding_constraint(array, devices.weight_sharding(array.shape, shard))

    def train_steps(
        state: State, stack: StepInputs, count: jax.Array, prefixes: Prefixes
    ) -> tuple[State, jax.Array]:
        def step(number: jax.Array, carry: tuple[State, jax.Array]) -> tuple[State, jax.Array]:
            state, losses = carry
            inputs = jax.tree.map(lambda x: x[number], stack)
            loss, gradients = loss_and_gradients(encoder, state["params"], inputs, prefixes)
            updates, adam = optax.adam(inputs.learning_rate).update(gradients, state["adam"])
            state = {"params": optax.apply_updates(state["params"], updates), "adam": adam}
            return state, losses.at[number].set(loss)

        state, losses = jax.lax.fori_loop(0, count, step, (state, jnp.zeros(len(stack.classes))))
        return jax.tree.map(keep_sharded, state), losses

    return devices.jit(train_steps, donate_argnums=0, out_shardings=(None, devices.replicated))
