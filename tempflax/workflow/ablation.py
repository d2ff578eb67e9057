"""The paper's Table 2, from ordinary runs that share their teacher."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tempflax import metrics
from tempflax.config import Config
from tempflax.config_loading import load_config
from tempflax.errors import TempflaxError
from tempflax.files import PathLike
from tempflax.progress import say
from tempflax.training import cluster
from tempflax.workflow import pipeline
from tempflax.workflow.ablation_tables import write_tables
from tempflax.workflow.predictions import read_predictions
from tempflax.workflow.scores import Predictions, earliest
from tempflax.workflow.workdir import claim

MARKER_FILE = "ablation.json"
BySeed = Sequence[Sequence[Sequence[Predictions]]]  # By seed, row of the table and set.

# Each is a workdir. The first one's teacher is copied to the second.
RUNS: dict[str, dict[str, Any]] = {
    "aug": {"pseudo_labels.years": "random"},
    "no_aug": {"pseudo_labels.years": "true"},
    "no_prefix": {"model.year_prefix": False, "data.unlabeled": None},
}


class TableRow(NamedTuple):
    title: str
    run: str
    phase: str


ROWS = (
    TableRow("baseline", "aug", "teacher"),
    TableRow("+sl(no-aug)", "no_aug", "student"),
    TableRow("+sl(no-aug)+ft", "no_aug", "finetune"),
    TableRow("+sl(aug)", "aug", "student"),
    TableRow("+sl(aug)+ft", "aug", "finetune"),
    TableRow("baseline without prefix", "no_prefix", "teacher"),
)


def ablate(config: Config, path: PathLike, seeds: Sequence[int]) -> str:
    """Runs whatever is missing, writes the tables, and returns the Markdown one."""
    if not config.data.unlabeled:
        raise TempflaxError("The ablation needs unlabelled texts. Give --config.data.unlabeled.")
    if not config.finetune.epochs:
        raise TempflaxError("The ablation needs a fine-tune. Give --config.finetune.epochs.")
    cluster.initialize()
    with claim(path, MARKER_FILE) as root:
        by_seed = [_run_seed(config, root / f"seed_{seed}", seed) for seed in seeds]
        return write_tables(root, compare(by_seed), seeds)


def _run_seed(config: Config, folder: Any, seed: int) -> list[list[Predictions]]:
    """For each row of the table, its predictions on each labelled set."""
    results = {}
    for name, changes in RUNS.items():
        say(f"seed {seed}, {name}")
        settings = load_config(config, {"seed": seed, **changes})
        reuse = folder / "aug" if name == "no_aug" else None
        results[name] = pipeline.run(settings, folder / name, reuse=reuse)

    def predictions(row: TableRow) -> list[Predictions]:
        phase = results[row.run]["phases"][row.phase]
        labelled = [s for s in (phase["eval"] or {"sets": []})["sets"] if not s["estimated"]]
        sets = [
            read_predictions(folder / row.run / score["predictions"], score["name"], 1.0)
            for score in labelled or phase["dev"]["sets"]
        ]
        return [one.where(one.labels >= 0, one.name) for one in sets]

    return [predictions(row) for row in ROWS]


def resampled_f1(by_seed: BySeed) -> dict[str, np.ndarray]:
    """For each set, `[1 + draws, rows]`: the mean macro-F1 over seeds, then its resamples.

    The bootstrap resamples the texts, the same for every row, and the seeds.
    """
    seeds = len(by_seed)
    picks = np.random.default_rng(0).integers(0, seeds, (metrics.BOOTSTRAP_DRAWS, seeds, 1))
    f1 = {}
    for place, one in enumerate(by_seed[0][0]):
        guesses = np.array(
            [row[place].probabilities.argmax(-1) for rows in by_seed for row in rows]
        )
        scores = np.reshape([metrics.macro_f1(one.labels, g) for g in guesses], (seeds, -1))
        draws = metrics.bootstrap_f1(one.labels, guesses, place).reshape(-1, *scores.shape)
        f1[one.name] = np.vstack([scores.mean(0), np.take_along_axis(draws, picks, 1).mean(1)])
    return f1


def compare(by_seed: BySeed) -> list[dict[str, Any]]:
    """One record for each row and measure."""
    sets, f1 = by_seed[0][0], resampled_f1(by_seed)
    within = sets[earliest(sets)].name
    measures = {("macro_f1", name): values for name, values in f1.items()}
    measures["macro_f1", "overall"] = np.mean(list(f1.values()), axis=0)
    for name in (name for name in f1 if name != within):
        measures["rpd", name] = metrics.performance_drop(f1[name], f1[within])

    def record(place: int, measure: str, name: str, values: np.ndarray) -> dict[str, Any]:
        low, high = metrics.interval(values[1:, place])
        gains = values[:, place] - values[:, 0]
        return {
            "row": ROWS[place].title,
            "measure": measure,
            "set": name,
            "value": float(values[0, place]),
            "low": low,
            "high": high,
            "difference": float(gains[0]) if place else None,
            "p_value": metrics.p_value(gains[1:]) if place else None,
        }

    return [record(p, *key, values) for p in range(len(ROWS)) for key, values in measures.items()]
