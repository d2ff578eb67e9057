"""Makes the arXiv tables of docs/accuracy.md. The same command again resumes.

`recovery` asks how much of the gap to fresh labels the default recipe wins back without any.
`suggest` asks whether suggested rows are worth more than random ones; the oracle file labels both.
"""

import argparse
from pathlib import Path

import pandas as pd
from tabulate import tabulate

import tempflax
from tempflax import metrics
from tempflax.data.writer import write_records
from tempflax.workflow.ablation import resampled_f1
from tempflax.workflow.predictions import read_predictions

BOUGHT_ROWS = 1000
SHORT_TEACHER = {"teacher.epochs": 3}  # `suggest` trains four teachers for each seed.


class Runs:
    def __init__(self, arguments, seed):
        self.folder, self.seed = arguments.folder, seed
        self.train, self.unlabeled, self.oracle = (
            next(arguments.data.glob(f"{name}_*")) for name in ("train", "unlabeled", "oracle")
        )
        self.config = {
            "seed": seed,
            "model.name": arguments.model,
            "data.train": self.train,
            "data.dev": arguments.data / "dev_*",
            "data.eval": arguments.data / "test_*",
        }

    def workdir(self, name):
        return self.folder / f"{name}_{self.seed}"

    def predictions(self, name, changes, phase=None):
        """On each test set, by `phase` or else the model that ships."""
        results = tempflax.run(self.config | changes, self.workdir(name))
        sets = results["phases"][phase or results["shipped"]]["eval"]["sets"]
        return [read_predictions(self.workdir(name) / s["predictions"], s["name"], 1) for s in sets]

    def with_bought_labels(self, name, pick_ids):
        sheet = self.folder / f"{name}_{self.seed}.jsonl"
        if not sheet.exists():
            oracle = pd.read_json(self.oracle, lines=True, dtype=False)
            rows = oracle[oracle["id"].isin(pick_ids(oracle["id"]))]
            write_records(sheet, rows.to_dict("records"))
        return self.predictions(name, SHORT_TEACHER | {"data.train": [self.train, sheet]})


def recovery(runs):
    unlabeled = {"data.unlabeled": runs.unlabeled}
    return {
        "teacher": runs.predictions("default", unlabeled, "teacher"),
        "default": runs.predictions("default", unlabeled),
        "oracle": runs.predictions("oracle", {"data.train": [runs.train, runs.oracle]}),
    }


def suggest(runs):
    def suggested(_):
        teacher = runs.workdir("short") / "teacher"
        return [row["id"] for row in tempflax.suggest(teacher, runs.unlabeled, BOUGHT_ROWS)]

    def random(count):
        return runs.with_bought_labels(
            f"random_{count}", lambda ids: ids.sample(count, random_state=runs.seed)
        )

    teacher = runs.predictions("short", SHORT_TEACHER)
    return {
        f"{BOUGHT_ROWS:,} random": random(BOUGHT_ROWS),
        "no new labels": teacher,
        f"{BOUGHT_ROWS:,} suggested": runs.with_bought_labels("suggested", suggested),
        f"{2 * BOUGHT_ROWS:,} random": random(2 * BOUGHT_ROWS),
    }


def with_interval(values, form=".3f"):
    low, high = metrics.interval(values[1:])
    return f"{values[0]:{form}} ({low:{form}}, {high:{form}})"


def print_tables(titles, f1):
    for heading, form, base in [("Macro-F1", ".3f", 0), (f"Against {titles[0]}", "+.3f", 1)]:
        rows = [
            [title, *(with_interval(v[:, row] - base * v[:, 0], form) for v in f1.values())]
            for row, title in enumerate(titles)
        ]
        print(tabulate(rows[base:], [heading, *f1], "github"), end="\n\n")


def main():
    experiments = {"recovery": recovery, "suggest": suggest}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--data", type=Path, required=True, help="The folder of arXiv files.")
    parser.add_argument("--folder", type=Path, required=True, help="For the workdirs.")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()

    by_seed = [experiments[arguments.experiment](Runs(arguments, seed)) for seed in arguments.seeds]
    titles = list(by_seed[0])
    f1 = resampled_f1([list(rows.values()) for rows in by_seed])
    print_tables(titles, f1)
    if arguments.experiment == "recovery":
        for name in sorted(f1)[1:]:  # The first set is of the labelled years, and has no gap.
            teacher, default, oracle = f1[name].T
            share = with_interval((default - teacher) / (oracle - teacher), ".0%")
            print(f"Recovered of the gap on {name}: {share}")


if __name__ == "__main__":
    main()
