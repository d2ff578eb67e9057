"""Attention within each text of a packed row, with dropout and a hand-written backward pass."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from tempflax.model import ops


class Pairs(NamedTuple):
    """What every layer needs to know about each pair of tokens in a row."""

    bias: jax.Array  # [rows, 1, length, length]: 0 within a text, else minus very much.
    keys: jax.Array | None  # [rows, 1, length * length], for dropout.

    @classmethod
    def of(cls, texts: jax.Array, positions: jax.Array, token_keys: jax.Array | None) -> "Pairs":
        rows = len(texts)
        bias = jnp.where(texts[:, None, :, None] == texts[:, None, None, :], 0.0, -1e30)
        if token_keys is not None:
            pair_keys = ops.fold_in(token_keys.reshape(rows, -1, 1), positions[:, None, :])
            token_keys = pair_keys.reshape(rows, 1, -1)
        return lax.optimization_barrier(cls(bias, token_keys))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def attend(
    layer: int,
    rate: float,
    precision: lax.Precision | None,
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    pairs: Pairs,
) -> jax.Array:
    """`dropout(softmax(query @ key)) @ value`, on `[rows, heads, length, features]`."""
    return _forward(layer, rate, precision, query, key, value, pairs)[0]


def _forward(
    layer: int,
    rate: float,
    precision: lax.Precision | None,
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    pairs: Pairs,
) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    scores = jnp.einsum("rhqd,rhkd->rhqk", query, key, precision=precision) + pairs.bias
    powers = kept = jnp.exp(scores - ops.row_max(scores))
    if pairs.keys is not None:
        rows, heads = scores.shape[:2]
        bits = ops.fold_in(pairs.keys, layer * heads + jnp.arange(heads)[:, None])
        kept = ops.drop(powers.reshape(rows, heads, -1), rate, bits).reshape(scores.shape)
    scale = 1 / ops.row_sum(powers)
    context = jnp.einsum("rhqk,rhkd->rhqd", kept, value, precision=precision)
    context = lax.optimization_barrier(context) * scale
    return context, (query, key, value, powers, kept, scale, context)


def _backward(
    layer: int,
    rate: float,
    precision: lax.Precision | None,
    saved: tuple[jax.Array, ...],
    cotangent: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array, None]:
    """Autodiff makes five passes over the `length * length` arrays; this makes one.

    The softmax's row sums of weight times gradient equal the sums of context times cotangent.
    """
    query, key, value, powers, kept, scale, context = saved
    product = functools.partial(jnp.einsum, precision=precision)
    cotangent *= scale
    row_sums = ops.row_sum(cotangent * context)
    d_scores = kept * product("rhqd,rhkd->rhqk", cotangent, value) - powers * row_sums
    return (
        product("rhqk,rhkd->rhqd", d_scores, key),
        product("rhdq,rhqk->rhdk", ops.transposed(query), d_scores).mT,
        product("rhdq,rhqk->rhdk", ops.transposed(cotangent), kept).mT,
        None,
    )


attend.defvjp(_forward, _backward)
