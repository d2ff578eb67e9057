"""Macro-F1, its bootstrap, and calibration."""

import numpy as np

BOOTSTRAP_DRAWS = 2000


def _mean_f1(hits: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Averages over the classes that occur as a label or a prediction, as scikit-learn does."""
    sizes = true + predicted
    return (2 * hits / np.maximum(sizes, 1e-12)).sum(-1) / (sizes > 0).sum(-1)


def _weighted_f1(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
    classes = max(labels.max(), predictions.max()) + 1
    hits = np.bincount(labels, weights * (labels == predictions), classes)
    true, predicted = (np.bincount(side, weights, classes) for side in (labels, predictions))
    return float(_mean_f1(hits, true, predicted))


def macro_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    return _weighted_f1(labels, predictions, np.ones(len(labels)))


def performance_drop(later: np.ndarray | float, within: np.ndarray | float) -> np.ndarray:
    """The relative performance drop (RPD). Negative when the later score is worse."""
    return (later - within) / np.maximum(within, 1e-12)


def bootstrap_f1(labels: np.ndarray, predictions: np.ndarray, seed: int = 0) -> np.ndarray:
    """Macro-F1 `[draws, systems]` of `predictions` `[systems, rows]`, on the same resampled rows.

    Rows with equal outcomes are drawn together, so the cost does not grow with the set.
    """
    outcomes, counts = np.unique(np.vstack([labels, predictions]), axis=1, return_counts=True)
    rng = np.random.default_rng(seed)
    draws = (rng.multinomial(len(labels), counts / len(labels)) for _ in range(BOOTSTRAP_DRAWS))
    return np.array([[_weighted_f1(outcomes[0], one, w) for one in outcomes[1:]] for w in draws])


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95% of bootstrap draws."""
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)


def p_value(differences: np.ndarray) -> float:
    """Two-sided, from bootstrap draws of a paired difference."""
    rarer_side = min((differences <= 0).sum(), (differences >= 0).sum())
    return min(1.0, 2 * float(rarer_side + 1) / (len(differences) + 1))


def expected_macro_f1(probabilities: np.ndarray) -> float:
    """The score if each row's true class followed its calibrated probabilities."""
    predictions, classes = probabilities.argmax(-1), probabilities.shape[-1]
    hits = np.bincount(predictions, probabilities.max(-1), classes)
    true, predicted = probabilities.sum(0), np.bincount(predictions, minlength=classes)
    occurs = (true >= 0.5) | (predicted > 0)
    return float(_mean_f1(hits[occurs], true[occurs], predicted[occurs]))


def softmax(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    powers = np.exp((logits - logits.max(-1, keepdims=True)).astype(np.float64) / temperature)
    return powers / powers.sum(-1, keepdims=True)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the least log loss on held-out rows.

    Targets are smoothed by the number of rows, so a few correct rows cannot claim certainty.
    """
    doubt = 1 / (len(labels) + 2)

    def loss(temperature: float) -> float:
        logs = np.log(np.maximum(softmax(logits, temperature), 1e-300))
        return -(1 - doubt) * logs[np.arange(len(labels)), labels].mean() - doubt * logs.mean()

    return float(min(np.geomspace(0.25, 16, 121), key=loss))
