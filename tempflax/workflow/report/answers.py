"""The three questions at the top of the page: how good, how fast a decay, and what gain."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tempflax import metrics
from tempflax.workflow.report.run import Run, SetKey
from tempflax.workflow.scores import Predictions, summarise

_FEWEST_ROWS = 30


@dataclasses.dataclass(frozen=True)
class Difference:
    """Of two models' macro-F1 on the same rows."""

    value: float
    draws: np.ndarray

    @classmethod
    def between(cls, base: Predictions, other: Predictions, seed: int) -> "Difference":
        guesses = np.stack([one.probabilities.argmax(-1) for one in (base, other)])
        before, after = (metrics.macro_f1(base.labels, guess) for guess in guesses)
        draws = metrics.bootstrap_f1(base.labels, guesses, seed)
        return cls(after - before, draws[:, 1] - draws[:, 0])

    @classmethod
    def mean(cls, parts: Sequence["Difference"]) -> "Difference":
        value = float(np.mean([part.value for part in parts]))
        return cls(value, np.mean([part.draws for part in parts], axis=0))

    @property
    def interval(self) -> tuple[float, float]:
        return metrics.interval(self.draws)

    @property
    def p_value(self) -> float:
        return metrics.p_value(self.draws)

    @property
    def is_noise(self) -> bool:
        return spans_zero(self.interval)


def spans_zero(interval: Sequence[float]) -> bool:
    return interval[0] <= 0 <= interval[1]


def quality(run: Run) -> dict[str, Any]:
    """The mean macro-F1 of the judged sets, with its interval."""
    draws = []
    for key in run.judged:
        labelled = run.labelled(key)
        guesses = labelled.probabilities.argmax(-1)[None]
        draws.append(metrics.bootstrap_f1(labelled.labels, guesses, seed=key[1])[:, 0])
    return {
        "macro_f1": float(np.mean([run.score(key)["macro_f1"] for key in run.judged])),
        "interval": metrics.interval(np.mean(draws, axis=0)),
        "rows": sum(run.score(key)["labelled_rows"] for key in run.judged),
    }


def decay(run: Run) -> dict[str, Any] | None:
    """The drop from the earliest eval set to the latest; else between years; else from dev."""
    if "eval" not in run.roles:
        return None
    summary = run.phases[run.shipped]["eval"]
    set_years = [_typical_year(run.predictions(key)) for key in run.sets_of("eval")]
    years = [int(score["name"]) for score in summary["years"]]
    return (
        _longest_drop(summary["sets"], set_years, 1)
        or _longest_drop(summary["years"], years, _FEWEST_ROWS)
        or _drop_from_dev(run)
    )


def _typical_year(predictions: Predictions) -> float:
    return float(np.median(predictions.years))


def _longest_drop(
    scores: Sequence[dict[str, Any]], years: Sequence[float], fewest_rows: int
) -> dict[str, Any] | None:
    (first_year, first), *others = sorted(zip(years, scores, strict=True), key=lambda p: p[0])
    for last_year, last in reversed(others):
        is_large = min(first["rows"], last["rows"]) >= fewest_rows
        if is_large and last_year > first_year and last["rpd"] is not None:
            return {
                "first": first,
                "last": last,
                "per_year": (last["macro_f1"] - first["macro_f1"]) / (last_year - first_year),
                "is_noise": not last["estimated"] and spans_zero(last["rpd_interval"]),
            }
    return None


def _drop_from_dev(run: Run) -> dict[str, Any] | None:
    dev, scored = (
        Predictions.pool([run.predictions(key) for key in run.sets_of(role)]) for role in run.roles
    )
    is_newer = scored.years > dev.years.max()
    if not is_newer.any():
        return None
    ends = [dataclasses.replace(dev, name="dev"), scored.where(is_newer, "the newer eval rows")]
    if (ends[1].labels < 0).all():  # An estimate is only compared with another estimate.
        ends[0] = dataclasses.replace(ends[0], labels=np.full_like(dev.labels, -1))
    return _longest_drop(summarise(ends)["sets"], [*map(_typical_year, ends)], _FEWEST_ROWS)


def self_labelling(run: Run) -> dict[str, Any] | None:
    """The shipped model against the teacher; if the teacher ships, the last phase against it."""
    phase = list(run.phases)[-1] if run.shipped == "teacher" else run.shipped
    if phase == "teacher":
        return None
    sets: dict[SetKey, Difference] = {
        key: Difference.between(run.labelled(key, "teacher"), run.labelled(key, phase), key[1])
        for key in run.sets
        if not run.score(key)["estimated"]
    }
    overall = Difference.mean([sets[key] for key in run.judged])
    return {"phase": phase, "sets": sets, "overall": overall}
