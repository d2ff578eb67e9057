"""The pseudo-labels by true year, summed one shard at a time."""

import collections
import dataclasses
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tempflax.training.pseudo_labels import read_shard, shard_files
from tempflax.workflow.report.run import Run

_SAMPLED_TEXTS = 50_000


@dataclasses.dataclass(frozen=True)
class PseudoSummary:
    years: list[int]
    counts: np.ndarray  # [years, classes]
    confidence: np.ndarray  # The mean in each year.
    sample: list[tuple[str, int]]  # Evenly spaced texts, each with its true year.

    @classmethod
    def read(cls, run: Run) -> "PseudoSummary | None":
        rows = sum(about["rows"] for about in run.data if about["role"] == "unlabeled")
        shards = shard_files(run.workdir / "pseudo_labels")
        if not rows or not shards:
            return None
        counts: dict[int, np.ndarray] = collections.defaultdict(
            lambda: np.zeros(len(run.labels), np.int64)
        )
        confidence: dict[int, float] = collections.defaultdict(float)
        sample: list[tuple[str, int]] = []
        stride, seen = math.ceil(rows / _SAMPLED_TEXTS), 0
        for path in shards:
            table = read_shard(path, ["text", "true_year", "label", "confidence"])
            years, confidences = table["true_year"].to_numpy(), table["confidence"].to_numpy()
            labels = pc.index_in(table["label"], pa.array(run.labels)).to_numpy()
            for year in np.unique(years).tolist():
                counts[year] += np.bincount(labels[years == year], minlength=len(run.labels))
                confidence[year] += float(confidences[years == year].sum())
            chosen = np.arange(-seen % stride, len(table), stride)
            sample += zip(
                table["text"].take(chosen).to_pylist(), years[chosen].tolist(), strict=True
            )
            seen += len(table)
        order = sorted(counts)
        means = np.array([confidence[year] / counts[year].sum() for year in order])
        return cls(order, np.array([counts[year] for year in order]), means, sample)
