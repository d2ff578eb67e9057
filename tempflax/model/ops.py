"""The arithmetic that sets the encoder's speed: bf16 products and dropout."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint

_LANES = 16  # Numbers in a 512-bit vector.


def _dot(a: jax.Array, b: jax.Array, a_axis: int, b_axis: int) -> jax.Array:
    dimensions = (((a_axis,), (b_axis,)), ((), ()))
    return lax.dot_general(a, b, dimensions, preferred_element_type=jnp.float32)


def transposed(x: jax.Array) -> jax.Array:
    """Swaps the last two axes. XLA's quick kernels for CPUs take only a row-major left operand."""
    if jax.default_backend() != "cpu":
        return x.mT
    return with_layout_constraint(x.mT, Layout(major_to_minor=tuple(range(x.ndim))))


def _to_bf16(x: jax.Array) -> jax.Array:
    # The barrier stores the result, so its transpose does not recompute it with strided reads.
    return lax.optimization_barrier(x.astype(jnp.bfloat16))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def bf16_product(x: jax.Array, kernel: jax.Array, in_axis: int) -> jax.Array:
    """`x` times `kernel` over the kernel's `in_axis`, with bf16 operands and fp32 sums.

    Autodiff would multiply by fp32 cotangents, so the backward pass is written out.
    """
    return _product_forward(x, kernel, in_axis)[0]


def _product_forward(
    x: jax.Array, kernel: jax.Array, in_axis: int
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    x, kernel = _to_bf16(x), kernel.astype(jnp.bfloat16)
    return _dot(x, kernel, 1, in_axis), (x, kernel)


def _product_backward(
    in_axis: int, saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    cotangent = _to_bf16(cotangent)
    left, right = (x, cotangent) if in_axis == 0 else (cotangent, x)
    return _dot(cotangent, kernel, 1, 1 - in_axis), _dot(transposed(left), right, 1, 0)


bf16_product.defvjp(_product_forward, _product_backward)


def fp32_product(x: jax.Array, kernel: jax.Array, in_axis: int) -> jax.Array:
    return lax.dot_general(x, kernel, (((1,), (in_axis,)), ((), ())), lax.Precision.HIGHEST)


def row_sum(x: jax.Array) -> jax.Array:
    return _reduce_rows(x, jnp.add)


def row_max(x: jax.Array, of: Any = jnp.positive) -> jax.Array:
    return _reduce_rows(x, jnp.maximum, of)


def _reduce_rows(x: jax.Array, combine: Any, of: Any = jnp.positive) -> jax.Array:
    """XLA's CPU reductions take one number at a time, so whole vectors are combined first."""
    whole = x.shape[-1] // _LANES * _LANES
    if jax.default_backend() != "cpu" or whole <= _LANES:
        return combine.reduce(of(x), -1, keepdims=True)
    vectors = (of(x[..., start : start + _LANES]) for start in range(0, whole, _LANES))
    folded = lax.optimization_barrier(functools.reduce(combine, vectors))
    parts = (part for part in (folded, of(x[..., whole:])) if part.size)
    return functools.reduce(combine, (combine.reduce(part, -1, keepdims=True) for part in parts))


@jax.custom_vjp
def store_cotangent(x: jax.Array) -> jax.Array:
    """The identity. Keeps XLA from fusing the backward pass across this point."""
    return x


store_cotangent.defvjp(lambda x: (x, None), lambda _, g: (lax.optimization_barrier(g),))


@jax.custom_vjp
def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU. `jax.nn.gelu` reaches it through erfc, at twice the cost."""
    return x * _normal_cdf(x)


def _normal_cdf(x: jax.Array) -> jax.Array:
    return 0.5 + 0.5 * lax.erf(x / math.sqrt(2.0))


def _gelu_backward(x: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
    # Computing erf again is cheaper than storing it, and the barrier makes XLA do so.
    x, cotangent = lax.optimization_barrier((x, cotangent))
    density = jnp.exp(-0.5 * x * x) / math.sqrt(2.0 * math.pi)
    return (cotangent * (_normal_cdf(x) + x * density),)


gelu.defvjp(lambda x: (gelu(x), x), _gelu_backward)


def fold_in(keys: jax.Array, data: jax.Array | int) -> jax.Array:
    """Hashes `data` into 32-bit `keys`, elementwise. A few instructions that fuse anywhere."""
    x = keys + jnp.asarray(data).astype(jnp.uint32) * jnp.uint32(0x9E3779B9)
    x = (x ^ (x >> 16)) * jnp.uint32(0x7FEB352D)
    x = (x ^ (x >> 15)) * jnp.uint32(0x846CA68B)
    return x ^ (x >> 16)


def drop(x: jax.Array, rate: float, bits: jax.Array) -> jax.Array:
    return jnp.where(bits >= jnp.uint32(rate * 2**32), x * (1.0 / (1.0 - rate)), 0.0)


def dropout(x: jax.Array, rate: float, keys: jax.Array | None) -> jax.Array:
    """Drops each element by a hash of its token's key and its feature.

    A text's mask therefore does not depend on where it was packed, or on which device.
    """
    if keys is None or rate == 0.0:
        return x
    return drop(x, rate, fold_in(keys[..., None], jnp.arange(x.shape[-1])))
