"""Scores every finished phase, chooses the one that ships, and writes `results.json`."""

import functools
from collections.abc import Sequence
from typing import Any

from tempflax import FORMAT_VERSION
from tempflax.config import Config
from tempflax.files import write_json
from tempflax.training import cluster
from tempflax.workflow.classifier import Classifier
from tempflax.workflow.datasets import Dataset, RunData, is_among
from tempflax.workflow.predictions import predictions_file, read_predictions, write_predictions
from tempflax.workflow.scores import ESTIMATE_NOTE, format_f1, format_table, summarise
from tempflax.workflow.stored_model import RESULTS_FILE, ModelCard, is_finished
from tempflax.workflow.workdir import PHASES

Results = dict[str, Any]
SCORED_ROLES = ("dev", "eval")


def write_results(
    workdir: Any, config: Config, data: RunData, descriptions: list[dict[str, Any]]
) -> Results:
    """`descriptions` has an entry for each of `data.by_role()`."""
    phases = {
        phase: _score_phase(workdir, phase, config, data)
        for phase in PHASES
        if is_finished(workdir / phase)
    }
    shipped = list(phases)[-1]
    if config.ship == "best":  # On a tie, the later phase: it has seen the newer text.
        shipped = max(reversed(phases), key=lambda phase: phases[phase]["dev"]["overall"])
    results = {
        "format_version": FORMAT_VERSION,
        "shipped": shipped,
        "labels": list(data.classes),
        "data": descriptions,
        "phases": phases,
    }
    if cluster.is_lead():
        write_json(workdir / RESULTS_FILE, results)
    return results


def rows_in_train(dataset: Dataset, train: Dataset) -> int:
    return int(is_among(dataset.keys, train.keys).sum())


def _score_phase(workdir: Any, phase: str, config: Config, data: RunData) -> dict[str, Any]:
    card = ModelCard.read(workdir / phase)
    model = functools.cache(lambda: Classifier(workdir / phase, config.compute))
    scored: dict[str, Any] = {
        key: getattr(card, key) for key in ("steps", "examples_per_second", "temperature")
    }
    for role in SCORED_ROLES:
        datasets = getattr(data, role)
        files = [predictions_file(card, dataset) for dataset in datasets]
        for file, dataset in zip(files, datasets, strict=True):
            if cluster.any_host(not (workdir / file).exists())[0]:
                write_predictions(workdir, card, dataset, model().predictor)
        sets = [
            read_predictions(workdir / file, dataset.name, card.temperature)
            for file, dataset in zip(files, datasets, strict=True)
        ]
        scored[role] = summarise(sets) if sets else None
        for score, file in zip(scored[role]["sets"] if sets else [], files, strict=True):
            score["predictions"] = file
    return scored


def format_results(results: Results) -> str:
    """Macro-F1 of each phase on each set, and the shipped model's RPD."""
    phases, shipped = results["phases"], results["shipped"]
    rows: list[Sequence[str]] = []
    for role in SCORED_ROLES:
        if not phases[shipped][role]:
            continue
        summaries = [phase[role] for phase in phases.values()]
        for place, score in enumerate(phases[shipped][role]["sets"]):
            cells = [format_f1(s["sets"][place]["macro_f1"], score["estimated"]) for s in summaries]
            drop = "" if score["rpd"] is None else f"{'~' * score['estimated']}{score['rpd']:+.4f}"
            rows.append([f"{role}: {score['name']}", f"{score['rows']:,}", *cells, drop])
        if len(summaries[0]["sets"]) > 1:
            cells = [format_f1(s["overall"], s["estimated"]) for s in summaries]
            rows.append([f"{role}: overall", "", *cells, ""])
    names = [f"{phase} (ships)" if phase == shipped else phase for phase in phases]
    lines = [format_table(["macro-F1", "rows", *names, "RPD"], rows)]
    if any("~" in row[2] for row in rows):
        lines.append(ESTIMATE_NOTE)
    lines += [
        f"{about['in_train']:,} texts of {about['name']} are also in train, which lifts its scores."
        for about in results["data"]
        if about.get("in_train")
    ]
    return "\n".join(lines)
