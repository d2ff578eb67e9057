"""The shipped model class by class, and how far its confidence can be trusted."""

from typing import Any

import numpy as np

from tempflax.workflow.report.run import Run
from tempflax.workflow.scores import Predictions

_MOST_CLASSES = 24
_MOST_SETS = 6
_CONFIDENCE_BINS = 10


def per_class(run: Run) -> dict[str, Any]:
    """Scores and confusion of the commonest classes, over the judged sets together."""
    sets = [run.labelled(key) for key in run.judged]
    pooled = Predictions.pool(sets)
    guesses = pooled.probabilities.argmax(-1)
    sizes = np.bincount(pooled.labels, minlength=len(run.labels))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES])
    confusion = [
        np.bincount(guesses[pooled.labels == label], minlength=len(sizes))[shown] for label in shown
    ]
    return {
        "names": [run.labels[label] for label in shown],
        "scores": _class_scores(pooled, shown),
        "by_set": {
            key: _class_scores(one, shown)
            for key, one in zip(run.judged, sets, strict=True)
            if 1 < len(sets) <= _MOST_SETS
        },
        "confusion": np.array(confusion) / np.maximum(sizes[shown], 1)[:, None],
    }


def _class_scores(predictions: Predictions, classes: np.ndarray) -> list[dict[str, Any]]:
    """A score that would divide by zero is None."""
    guesses, scores = predictions.probabilities.argmax(-1), []
    for label in classes:
        is_true, is_guessed = predictions.labels == label, guesses == label
        true, guessed, hits = (int(x.sum()) for x in (is_true, is_guessed, is_true & is_guessed))
        scores.append(
            {
                "rows": true,
                "precision": hits / guessed if guessed else None,
                "recall": hits / true if true else None,
                "f1": 2 * hits / (true + guessed) if true + guessed else None,
            }
        )
    return scores


def reliability(run: Run) -> list[dict[str, Any]]:
    """For each judged set, accuracy against confidence in bins with equal numbers of rows."""
    sets = [run.labelled(key) for key in run.judged]
    return [
        _reliability(one) for one in (sets if len(sets) <= _MOST_SETS else [Predictions.pool(sets)])
    ]


def _reliability(predictions: Predictions) -> dict[str, Any]:
    confidence = predictions.probabilities.max(-1)
    is_right = predictions.probabilities.argmax(-1) == predictions.labels
    bins = np.array_split(np.argsort(confidence), min(_CONFIDENCE_BINS, len(confidence)))
    claimed, achieved = (
        np.array([x[rows].mean() for rows in bins]) for x in (confidence, is_right)
    )
    return {
        "name": predictions.name,
        "claimed": claimed,
        "achieved": achieved,
        "confidence": confidence.mean(),
        "accuracy": is_right.mean(),
        "error": np.average(abs(claimed - achieved), weights=[len(rows) for rows in bins]),
    }
