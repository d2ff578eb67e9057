"""The teacher's labels for unlabelled text, as a folder of Parquet files."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tempflax import metrics
from tempflax.background import prefetch
from tempflax.data.corpus import Corpus
from tempflax.data.targets import Targets
from tempflax.errors import TempflaxError
from tempflax.files import atomic_write
from tempflax.progress import Progress
from tempflax.training import cluster
from tempflax.training.predictor import Predictor, YearDraw

_FEWEST_ROWS_TO_JUDGE = 30


@dataclasses.dataclass(frozen=True)
class PseudoLabels:
    rows: np.ndarray  # In the unlabelled corpus, rising.
    years: np.ndarray  # The drawn ones, which the student reads.
    labels: np.ndarray


def shard_files(folder: Any) -> list[Any]:
    return sorted(folder.glob("part-*.parquet"), key=str)


def write_pseudo_labels(
    folder: Any,
    corpus: Corpus,
    rows: np.ndarray,
    teacher: Predictor,
    classes: Sequence[str],
    temperature: float,
    draw: YearDraw | None,
    shard_rows: int,
) -> None:
    """Labels `rows`, under drawn years or else their own. Finished shards are kept."""
    shards = {
        folder / f"part-{number:06}.parquet": rows[number * shard_rows : (number + 1) * shard_rows]
        for number in range(math.ceil(len(rows) / shard_rows))
    }
    missing = {path: shard for path, shard in shards.items() if not path.exists()}
    cluster.barrier("pseudo-label shards listed")
    done = len(rows) - sum(map(len, missing.values()))
    limit = int(teacher.prefixes.max_tokens)
    loaded = ((path, shard, corpus.bodies(shard, limit)) for path, shard in missing.items())
    with Progress("pseudo_labels", len(rows), "rows", done) as progress:
        for path, shard, bodies in prefetch(loaded):
            years = corpus.years[shard]
            if draw:
                logits, years = teacher.logits_under_drawn_years(
                    bodies, shard, draw, progress.advance
                )
            else:
                logits = teacher.logits(bodies, years, progress.advance)
            if cluster.is_lead():
                table = _table(corpus, shard, years, metrics.softmax(logits, temperature), classes)
                with atomic_write(path, "wb") as file:
                    pq.write_table(table, file, write_page_checksum=True)
    cluster.barrier("pseudo-label shards written")


def _table(
    corpus: Corpus,
    rows: np.ndarray,
    years: np.ndarray,
    probabilities: np.ndarray,
    classes: Sequence[str],
) -> pa.Table:
    columns = {
        "row": rows,
        **({"id": corpus.ids(rows)} if corpus.has_ids else {}),
        "text": corpus.texts(rows),
        "true_year": corpus.years[rows],
        "year": years,
        "label": pa.array(classes).take(probabilities.argmax(-1)),
        "confidence": probabilities.max(-1).astype(np.float32),
    }
    by_class = zip(classes, probabilities.T.astype(np.float32), strict=True)
    return pa.table(columns | {f"probabilities.{name}": column for name, column in by_class})


def read_shard(path: Any, columns: list[str]) -> pa.Table:
    try:
        with path.open("rb") as file:
            return pq.ParquetFile(file, page_checksum_verification=True).read(columns)
    except (pa.ArrowException, OSError) as error:
        raise TempflaxError(
            f"{path} is damaged ({error}). Delete it, and the same command makes it again."
        ) from error


def read_pseudo_labels(folder: Any, classes: Sequence[str]) -> PseudoLabels:
    import pyarrow.compute as pc

    def columns(path: Any) -> tuple[np.ndarray, ...]:
        table = read_shard(path, ["row", "year", "label"])
        labels = pc.index_in(table["label"], pa.array(classes))
        return table["row"].to_numpy(), table["year"].to_numpy(), labels.to_numpy()

    return PseudoLabels(*map(np.concatenate, zip(*map(columns, shard_files(folder)), strict=True)))


def read_soft_labels(folder: Any, classes: Sequence[str], rows: np.ndarray) -> Targets:
    """The teacher's probabilities for the rising `rows`."""
    names, parts = [f"probabilities.{name}" for name in classes], []
    for path in shard_files(folder):
        table = read_shard(path, ["row", *names])
        held = table["row"].to_numpy()
        wanted = rows[np.searchsorted(rows, held[0]) : np.searchsorted(rows, held[-1], "right")]
        table = table.filter(np.isin(held, wanted))
        parts.append(Targets.soft(np.column_stack([table[name].to_numpy() for name in names])))
    return Targets.concatenate(parts)


def check_not_collapsed(
    pseudo: np.ndarray, gold: np.ndarray, classes: Sequence[str], limit: float
) -> None:
    """A student cannot recover classes that its teacher all but never predicts."""
    top = int(np.bincount(pseudo).argmax())
    share, gold_share = (pseudo == top).mean(), (gold == top).mean()
    against_the_mix = 1 - share < (1 - gold_share) / 5
    if len(pseudo) >= _FEWEST_ROWS_TO_JUDGE and share > limit and against_the_mix:
        raise TempflaxError(
            f"The teacher put {share:.1%} of the unlabelled rows in the class {classes[top]!r}, "
            f"which has {gold_share:.1%} of the labelled rows, so the run stopped before the "
            "student. Train the teacher longer or at another learning rate. If the unlabelled "
            "texts really are so alike, run again with --config.pseudo_labels.collapse_share=1."
        )
