"""Packing texts for prediction, where their order is free."""

import math
from collections.abc import Iterator

import numpy as np

from tempflax.data.packing import Row, Shape, Shard, fill_rows, round_up_doubling

_ROW_STEP = 64  # Rows are a multiple of this long.
_TOKENS_PER_SLOT = 8  # Little more than a prefix; shards of still shorter texts close early.
_BATCHES_PER_SHAPE = 32  # Fewer would not repay the compiling of another shape.


def plan_batches(
    lengths: np.ndarray, shards: int, shard_tokens: int, pack: bool, shard_pairs: float = math.inf
) -> Iterator[tuple[Shape, list[Shard]]]:
    """Batches of `shards` shards that hold every text exactly once, long texts first.

    A shard of several rows has at most `shard_tokens` tokens and `shard_pairs` attention scores.
    """
    if lengths.sum() <= shards * shard_tokens // 2:  # A few texts need not pay for a full batch.
        shard_tokens = round_up_doubling(math.ceil(lengths.sum() / shards), 2 * _ROW_STEP)
    waiting = np.argsort(-lengths, kind="stable")
    is_placed = np.zeros(len(lengths), bool)
    while len(waiting):
        length = math.ceil(lengths[waiting[0]] / _ROW_STEP) * _ROW_STEP
        count = max(1, int(min(shard_tokens, shard_pairs / length) // length))
        shape = Shape(count, length, count * length // _TOKENS_PER_SLOT if pack else count)
        rows: Iterator[Row] = ([index] for index in waiting.tolist())
        if pack:
            rows = fill_rows(waiting.tolist(), lengths[waiting].tolist(), length)
        for batch in _group(rows, shape, shards):
            yield shape, batch
            is_placed[[index for shard in batch for row in shard for index in row]] = True
            left = lengths[~is_placed]
            is_long_way = left.sum() > _BATCHES_PER_SHAPE * shards * count * length
            if is_long_way and left.max() <= length - _ROW_STEP:
                break  # The rest fit in shorter rows, where attention costs less.
        waiting = waiting[~is_placed[waiting]]


def _group(rows: Iterator[Row], shape: Shape, shards: int) -> Iterator[list[Shard]]:
    batch: list[Shard] = [[]]
    texts = 0
    for whole_row in rows:
        row = whole_row[: shape.slots]  # Any others wait for the next round.
        if len(batch[-1]) == shape.rows or texts + len(row) > shape.slots:
            if len(batch) == shards:
                yield batch
                batch = []
            batch.append([])
            texts = 0
        batch[-1].append(row)
        texts += len(row)
    yield batch + [[] for _ in range(shards - len(batch))]
