"""A phase's logits on a dev or eval set, kept in the workdir for scores and the report."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from tempflax import metrics
from tempflax.files import atomic_write
from tempflax.progress import Progress
from tempflax.training import cluster
from tempflax.training.predictor import Predictor
from tempflax.training.pseudo_labels import read_shard
from tempflax.workflow.datasets import Dataset
from tempflax.workflow.scores import Predictions
from tempflax.workflow.stored_model import ModelCard


def predictions_file(card: ModelCard, dataset: Dataset) -> str:
    """Named after the model and the rows, so it is made once and can never be stale."""
    key = card.id + dataset.corpus.fingerprint + dataset.rows_fingerprint
    return f"predictions/{card.phase}-{xxhash.xxh3_64_hexdigest(key.encode())}.parquet"


def write_predictions(
    workdir: Any, card: ModelCard, dataset: Dataset, predictor: Predictor
) -> np.ndarray:
    """Returns the logits too."""
    path = workdir / predictions_file(card, dataset)
    bodies = dataset.corpus.bodies(dataset.rows, card.text_format.max_tokens)
    with Progress(f"scoring {dataset.name}", len(dataset), "rows") as progress:
        logits = predictor.logits(bodies, card.years_as_read(dataset.years), progress.advance)
    if cluster.is_lead():
        columns = {
            "text": dataset.corpus.texts(dataset.rows),
            "year": dataset.years,
            "label": dataset.labels,
            "logits": pa.FixedSizeListArray.from_arrays(logits.ravel(), logits.shape[1]),
        }
        path.parent.mkdir(exist_ok=True)
        with atomic_write(path, "wb") as file:
            pq.write_table(pa.table(columns), file, write_page_checksum=True)
    cluster.barrier(path.name)
    return logits


def read_predictions(path: Any, name: str, temperature: float) -> Predictions:
    table = read_shard(path, ["year", "label", "logits"])
    logits = table["logits"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    years, labels = np.asarray(table["year"]), np.asarray(table["label"])
    return Predictions(name, years, labels, metrics.softmax(logits, temperature))
