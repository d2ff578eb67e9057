"""Packing texts into rows, so that almost no arithmetic is spent on padding."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tempflax.data.ragged import Ragged, spans

Row = list[int]  # The texts in one row, by index.
Shard = list[Row]  # One device's share of a batch.


class Shape(NamedTuple):
    """The size of one shard. Each distinct shape is compiled once."""

    rows: int
    length: int
    slots: int  # The most texts that it holds.


@dataclasses.dataclass(frozen=True)
class Examples:
    bodies: Ragged
    years: np.ndarray
    lengths: np.ndarray  # The room that each text needs, with its prefix and end.

    def __len__(self) -> int:
        return len(self.years)


class Batch(NamedTuple):
    """Packed bodies, still without prefixes. Any leading axes count shards."""

    bodies: np.ndarray  # [..., rows, length]; a body lies at the start of its text's span.
    slots: np.ndarray  # [..., rows, length]; the text that owns the cell, or -1.
    starts: np.ndarray  # [..., slots], like the rest.
    body_lengths: np.ndarray
    years: np.ndarray
    indices: np.ndarray  # The text's index among the examples, or -1 for an empty slot.


def fill_rows(indices: Sequence[int], lengths: Sequence[int], row_length: int) -> Iterator[Row]:
    """Starts each row with the longest text left, and fills it as exactly as the rest allow."""
    waiting: dict[int, list[int]] = {}
    for index, length in zip(indices, lengths, strict=True):
        waiting.setdefault(length, []).append(index)
    available = sorted(waiting)

    def take(length: int) -> int:
        if len(waiting[length]) == 1:
            available.remove(length)
        return waiting[length].pop()

    while available:
        room = row_length - available[-1]
        row = [take(available[-1])]
        # Subset sum: bit n of `reachable` is set when some of the texts tried add up to n.
        reachable, tried = 1, []
        for length in reversed(available[: bisect.bisect_right(available, room)]):
            for _ in range(min(len(waiting[length]), room // length)):
                tried.append((length, reachable))
                reachable = (reachable | reachable << length) & ((2 << room) - 1)
            if reachable >> room:
                break
        total = reachable.bit_length() - 1
        for length, reachable_without in reversed(tried):
            if not reachable_without >> total & 1:
                row.append(take(length))
                total -= length
        yield row


def build_batch(examples: Examples, shards: Sequence[Shard], shape: Shape) -> Batch:
    """Lays out the arrays of `shards`, along one leading axis."""
    placed = [
        (number, slot, row_number, index)
        for number, shard in enumerate(shards)
        for slot, (row_number, index) in enumerate(
            (row_number, index) for row_number, row in enumerate(shard) for index in row
        )
    ]
    shard_of, slot_of, row_of, indices = np.array(placed, np.int64).reshape(-1, 4).T
    lengths = examples.lengths[indices]
    before = np.cumsum(lengths) - lengths
    rows = shard_of * shape.rows + row_of
    columns = before - before[np.searchsorted(rows, rows)]
    cells = rows * shape.length + columns
    body_starts = examples.bodies.offsets[indices]
    body_lengths = np.minimum(examples.bodies.offsets[indices + 1] - body_starts, lengths)

    def per_cell(fill: int, counts: np.ndarray, values: np.ndarray) -> np.ndarray:
        array = np.full((len(shards), shape.rows, shape.length), fill, np.int32)
        np.put(array, spans(cells, counts), values)
        return array

    def per_slot(fill: int, values: np.ndarray) -> np.ndarray:
        array = np.full((len(shards), shape.slots), fill, np.int32)
        array[shard_of, slot_of] = values
        return array

    return Batch(
        bodies=per_cell(0, body_lengths, examples.bodies.values[spans(body_starts, body_lengths)]),
        slots=per_cell(-1, lengths, np.repeat(slot_of, lengths)),
        starts=per_slot(0, row_of * shape.length + columns),
        body_lengths=per_slot(0, body_lengths),
        years=per_slot(examples.years[0], examples.years[indices]),
        indices=per_slot(-1, indices),
    )


def round_up_doubling(value: float, start: int) -> int:
    """The first of `start`, twice that, four times... to reach `value`."""
    return next(start << power for power in itertools.count() if start << power >= value)
