"""Several runs side by side, each by the model that it ships."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from tempflax.workflow.report import figures
from tempflax.workflow.report.answers import Difference
from tempflax.workflow.report.run import Run, SetKey

_TEXTS_COMPARED = 100


def compare(runs: Sequence[Run]) -> dict[str, Any]:
    """Sets are matched by role and name. The first run is the base of every paired test."""
    cells: dict[tuple[str, str], dict[str, Any]] = {}
    for run in runs:
        for key in run.sets:
            row = cells.setdefault((key[0], run.score(key)["name"]), {})
            base = row.get(runs[0].name)
            row[run.name] = {
                "key": key,
                "score": run.score(key),
                "in_train": run.about(key).get("in_train"),
                "difference": base and _paired(runs[0], base["key"], run, key),
            }
    by_run = {
        role: {
            run.name: run.phases[run.shipped][role]["years"] for run in runs if role in run.roles
        }
        for role in dict.fromkeys(role for run in runs for role in run.roles)
    }
    return {
        "runs": runs,
        "cells": cells,
        "settings": _differing_settings(runs),
        "figure": figures.scores_by_year(by_run),
    }


def _paired(base: Run, base_key: SetKey, other: Run, key: SetKey) -> Difference | None:
    """None unless both runs scored the same labelled rows."""
    ours, theirs = base.labelled(base_key), other.labelled(key)
    are_the_same = (
        base.labels == other.labels
        and np.array_equal(ours.labels, theirs.labels)
        and base.sample(base_key, _TEXTS_COMPARED)[0] == other.sample(key, _TEXTS_COMPARED)[0]
    )
    if not are_the_same or not len(ours.labels):
        return None
    return Difference.between(ours, theirs, key[1])


def _differing_settings(runs: Sequence[Run]) -> dict[str, list[str]]:
    configs = [flatten_dict(run.config, sep=".") for run in runs]
    values = {key: [str(config.get(key)) for config in configs] for key in configs[0]}
    return {key: given for key, given in values.items() if len(set(given)) > 1}
