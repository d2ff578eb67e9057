"""Scores by set and by year, as data and as a table."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from tempflax import metrics
from tempflax.data.writer import write_records
from tempflax.files import write_json


@dataclasses.dataclass(frozen=True)
class Predictions:
    name: str
    years: np.ndarray
    labels: np.ndarray  # -1 where a row has none.
    probabilities: np.ndarray  # Calibrated on dev.

    def where(self, is_kept: np.ndarray, name: str) -> "Predictions":
        arrays = self.years, self.labels, self.probabilities
        return Predictions(name, *(array[is_kept] for array in arrays))

    @classmethod
    def pool(cls, sets: Sequence["Predictions"]) -> "Predictions":
        parts = ((one.years, one.labels, one.probabilities) for one in sets)
        return cls("all", *map(np.concatenate, zip(*parts, strict=True)))


def earliest(sets: Sequence[Predictions]) -> int:
    """The place of the set that RPD is measured from."""
    return min(range(len(sets)), key=lambda place: np.median(sets[place].years))


def summarise(sets: Sequence[Predictions]) -> dict[str, Any]:
    """Macro-F1 and RPD of each set and each year, and `overall`, the mean over the sets."""
    pooled = Predictions.pool(sets)
    years = [pooled.where(pooled.years == year, str(year)) for year in np.unique(pooled.years)]
    by_set = _compare(sets)
    return {
        "sets": by_set,
        "years": _compare(years),
        "overall": float(np.mean([score["macro_f1"] for score in by_set])),
        "estimated": any(score["estimated"] for score in by_set),
    }


def _compare(groups: Sequence[Predictions]) -> list[dict[str, Any]]:
    scores, draws = zip(*map(_score, groups, range(len(groups))), strict=True)
    base = earliest(groups)
    for place, score in enumerate(scores):
        # A measured score and an estimate err differently, so no drop is taken between them.
        if place != base and score["estimated"] == scores[base]["estimated"]:
            drop = metrics.performance_drop(score["macro_f1"], scores[base]["macro_f1"])
            score["rpd"] = float(drop)
            if not score["estimated"]:
                drops = metrics.performance_drop(draws[place], draws[base])
                score["rpd_interval"] = metrics.interval(drops)
    return list(scores)


def _score(group: Predictions, seed: int) -> tuple[dict[str, Any], Any]:
    has_label = group.labels >= 0
    score: dict[str, Any] = {
        "name": group.name,
        "rows": len(has_label),
        "labelled_rows": int(has_label.sum()),
        "estimated": not has_label.any(),
        **dict.fromkeys(["macro_f1", "interval", "accuracy", "rpd", "rpd_interval"]),
    }
    if score["estimated"]:
        return score | {"macro_f1": metrics.expected_macro_f1(group.probabilities)}, None
    labels, predicted = group.labels[has_label], group.probabilities[has_label].argmax(-1)
    draws = metrics.bootstrap_f1(labels, predicted[None], seed)[:, 0]
    return score | {
        "macro_f1": metrics.macro_f1(labels, predicted),
        "interval": metrics.interval(draws),
        "accuracy": float((labels == predicted).mean()),
    }, draws


ESTIMATE_NOTE = "~ is an estimate from calibrated confidences: those rows have no labels."


def format_f1(value: float, estimated: bool) -> str:
    return f"{'~' * estimated}{value:.4f}"


def format_summary(summary: dict[str, Any]) -> str:
    def row(score: dict[str, Any]) -> list[str]:
        rows, labelled = score["rows"], score["labelled_rows"]
        return [
            score["name"],
            f"{labelled:,} of {rows:,}" if 0 < labelled < rows else f"{rows:,}",
            format_f1(score["macro_f1"], score["estimated"]),
            "{:.3f} to {:.3f}".format(*score["interval"]) if score["interval"] else "",
            "" if score["rpd"] is None else f"{'~' * score['estimated']}{score['rpd']:+.4f}",
        ]

    overall = ["overall", "", format_f1(summary["overall"], summary["estimated"]), "", ""]
    tables = {"set": [*map(row, summary["sets"]), overall], "year": [*map(row, summary["years"])]}
    parts = [
        format_table([title, "rows", "macro-F1", "95% interval", "RPD"], rows)
        for title, rows in tables.items()
    ]
    is_estimated = any(score["estimated"] for score in summary["sets"] + summary["years"])
    return "\n\n".join(parts + [ESTIMATE_NOTE] * is_estimated)


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    alignment = ["left"] + ["right"] * (len(header) - 1)
    return tabulate(rows, header, disable_numparse=True, colalign=alignment)


def write_summary(path: str, summary: dict[str, Any]) -> None:
    """The whole summary for `.json`; for any other ending, one record for each score."""
    if path.lower().endswith(".json"):
        write_json(path, summary)
        return

    def record(kind: str, score: dict[str, Any]) -> dict[str, Any]:
        bounds = {
            key: dict(zip(("low", "high"), score.get(key) or (None, None), strict=True))
            for key in ("interval", "rpd_interval")
        }
        return {"kind": kind, **score, **bounds}

    overall = dict.fromkeys(summary["sets"][0]) | {"name": "overall"}
    overall |= {"macro_f1": summary["overall"], "estimated": summary["estimated"]}
    records = [record(kind, score) for kind in ("set", "year") for score in summary[f"{kind}s"]]
    write_records(path, [*records, record("overall", overall)])
