"""int8 products, for prediction on CPUs where they run at nearly twice bf16's rate.

An encoder has a few features that are far larger than the rest, and would use up int8's range.
Rotating both operands spreads them out, and leaves the product as it was.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tempflax.model import ops

_BLOCK = 64  # Features that are rotated together. Larger blocks cost time and gain no accuracy.
_HADAMARD = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 6)


class Quantised(NamedTuple):
    """A matrix's rotated rows, as `counts * steps`."""

    counts: jax.Array  # [rows, features], int8.
    steps: jax.Array  # [rows, 1]. A token has its own, so texts do not affect each other.


def quantise(x: jax.Array) -> Quantised:
    block = math.gcd(x.shape[-1], _BLOCK)
    rotation = jnp.asarray(_HADAMARD[:block, :block])
    rotated = ops.bf16_product(x.reshape(-1, block), rotation, 0).reshape(x.shape)
    largest = jnp.maximum(ops.row_max(rotated, jnp.abs), 1e-30)
    counts = jnp.round(rotated * lax.optimization_barrier(127 / largest)).astype(jnp.int8)
    return Quantised(lax.optimization_barrier(counts), largest / (127 * math.sqrt(block)))


def product(x: jax.Array, kernel: Quantised) -> jax.Array:
    """`x` times a kernel that has a row for each output."""
    counts, steps = quantise(x)
    # Not `jnp.matmul`, which would widen the operands first.
    axes = ((1,), (1,)), ((), ())
    sums = lax.dot_general(counts, kernel.counts, axes, preferred_element_type=jnp.int32)
    return sums * steps * kernel.steps.T
