"""A BERT-family encoder with a classification head, over rows of packed texts."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from tempflax.data.tokens import Tokens
from tempflax.model import int8, ops
from tempflax.model.attention import Pairs, attend
from tempflax.model.spec import ModelSpec

Params = dict[str, Any]


def kernel_in_axis(inputs: int, outputs: int) -> int:
    """A kernel's shorter side comes first, so its gradient transposes the narrower operand."""
    return 0 if inputs < outputs else 1


class Dense(nn.Module):
    features: int
    bf16: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.has_variable("params", "int8"):  # In place of the kernel, for prediction.
            stored = self.variables["params"]
            return int8.product(x, stored["int8"]) + stored["bias"]
        shape = tuple(sorted((x.shape[-1], self.features)))
        kernel = self.param("kernel", nn.initializers.normal(0.02), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        product = ops.bf16_product if self.bf16 else ops.fp32_product
        return product(x, kernel, kernel_in_axis(x.shape[-1], self.features)) + bias


def with_int8_kernels(layer: Params) -> Params:
    """One layer's weights, in the form that makes each of its `Dense` multiply in int8."""
    if "kernel" in layer:
        kernel, bias = layer["kernel"], layer["bias"]
        by_output = kernel if len(kernel) == len(bias) else kernel.T
        return {"int8": int8.quantise(by_output), "bias": bias}
    return {k: with_int8_kernels(v) if isinstance(v, dict) else v for k, v in layer.items()}


def _site(keys: jax.Array | None, number: int) -> jax.Array | None:
    """Separate dropout keys for each place that drops."""
    return None if keys is None else ops.fold_in(keys, number)


def _layer_norm(spec: ModelSpec, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=spec.layer_norm_eps, use_fast_variance=False, name=name)


def _first_tokens(x: jax.Array, starts: jax.Array) -> jax.Array:
    """Each text's first token. The lookup stays within a shard, so devices need not talk."""
    by_shard = x.reshape(starts.shape[0], -1, *x.shape[1:])
    return jax.vmap(lambda shard, at: shard[at])(by_shard, starts).reshape(-1, *x.shape[1:])


def _text_means(x: jax.Array, tokens: Tokens) -> jax.Array:
    shards, slots = tokens.starts.shape
    sum_by_text = jax.vmap(lambda values, texts: jax.ops.segment_sum(values, texts, slots))
    x, texts = x.reshape(shards, -1, x.shape[-1]), tokens.texts.reshape(shards, -1)
    return sum_by_text(x, texts) / jnp.maximum(sum_by_text(jnp.ones_like(x[..., :1]), texts), 1)


class SelfAttention(nn.Module):
    spec: ModelSpec
    bf16: bool
    number: int

    @nn.compact
    def __call__(self, x: jax.Array, pairs: Pairs) -> jax.Array:
        rows, length = len(pairs.bias), pairs.bias.shape[-1]
        heads = self.spec.num_attention_heads
        qkv = ops.store_cotangent(Dense(3 * x.shape[-1], self.bf16, name="qkv")(x))
        query, key, value = (
            ops.store_cotangent(part).reshape(rows, length, heads, -1).swapaxes(1, 2)
            for part in jnp.split(qkv, 3, axis=-1)
        )
        query /= math.sqrt(query.shape[-1])
        rate = self.spec.attention_probs_dropout_prob
        precision = None if self.bf16 else jax.lax.Precision.HIGHEST
        context = attend(self.number, rate, precision, query, key, value, pairs)
        return context.swapaxes(1, 2).reshape(x.shape)


class Layer(nn.Module):
    spec: ModelSpec
    bf16: bool
    number: int

    @nn.compact
    def __call__(
        self, x: jax.Array, pairs: Pairs, starts: jax.Array | None, keys: jax.Array | None
    ) -> jax.Array:
        """With `starts`, it gives only each text's first token."""
        spec, rate = self.spec, self.spec.hidden_dropout_prob
        context = SelfAttention(spec, self.bf16, self.number, name="attention")(x, pairs)
        if starts is not None:
            x, context, keys = jax.tree.map(lambda a: _first_tokens(a, starts), (x, context, keys))
        attended = Dense(spec.hidden_size, self.bf16, name="attention_out")(context)
        x = _layer_norm(spec, "attention_norm")(x + ops.dropout(attended, rate, _site(keys, 1)))
        hidden = ops.gelu(Dense(spec.intermediate_size, self.bf16, name="mlp_in")(x))
        mixed = Dense(spec.hidden_size, self.bf16, name="mlp_out")(hidden)
        return _layer_norm(spec, "mlp_norm")(x + ops.dropout(mixed, rate, _site(keys, 2)))


class Embeddings(nn.Module):
    spec: ModelSpec

    @nn.compact
    def __call__(self, tokens: Tokens) -> jax.Array:
        spec = self.spec

        def table(name: str, rows: int) -> jax.Array:
            return self.param(name, nn.initializers.normal(0.02), (rows, spec.hidden_size))

        positions = tokens.positions.ravel() + spec.first_position
        x = table("words", spec.vocab_size)[tokens.ids.ravel()]
        x += table("positions", spec.max_position_embeddings)[positions]
        x += table("token_types", spec.type_vocab_size)[0]
        return _layer_norm(spec, "norm")(x)


class Encoder(nn.Module):
    """Gives logits `[shards, slots, labels]`. Dropout is on when `text_keys` are given."""

    spec: ModelSpec
    bf16: bool = False
    embeds: bool = False  # Give the mean of each text's last states instead.

    @nn.compact
    def __call__(self, tokens: Tokens, text_keys: jax.Array | None = None) -> jax.Array:
        spec, layers = self.spec, self.spec.num_hidden_layers
        token_keys = head_keys = None
        if text_keys is not None:
            token_keys = jax.vmap(lambda keys, at: keys[at])(text_keys, tokens.texts)
            token_keys = ops.fold_in(token_keys, tokens.positions).ravel()
            head_keys = ops.fold_in(text_keys.ravel(), spec.max_tokens)

        texts, positions = (a.reshape(-1, a.shape[-1]) for a in (tokens.texts, tokens.positions))
        pairs = Pairs.of(texts, positions, _site(token_keys, layers + 1))

        # Activations stay flat, [tokens, features]; only attention sees rows.
        x = Embeddings(spec, name="embeddings")(tokens)
        x = ops.dropout(x, spec.hidden_dropout_prob, _site(token_keys, layers))
        for number in range(layers):
            layer = Layer(spec, self.bf16, number, name=f"layer_{number}")
            feeds_head = number == layers - 1 and not self.embeds  # It reads first tokens only.
            x = layer(x, pairs, tokens.starts if feeds_head else None, _site(token_keys, number))
        if self.embeds:
            return _text_means(x, tokens)

        if not spec.is_bert:
            x = ops.dropout(x, spec.head_dropout, _site(head_keys, 0))
        x = jnp.tanh(Dense(spec.hidden_size, name="pooler")(x))
        x = ops.dropout(x, spec.head_dropout, _site(head_keys, 1))
        return Dense(spec.num_labels, name="classifier")(x).reshape(*tokens.starts.shape, -1)
