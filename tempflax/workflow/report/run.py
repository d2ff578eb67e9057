"""What the report reads from a workdir."""

import functools
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import yaml

from tempflax.data import synthetic
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path, read_json
from tempflax.training.log import read_log
from tempflax.workflow.predictions import read_predictions
from tempflax.workflow.results import SCORED_ROLES
from tempflax.workflow.scores import Predictions
from tempflax.workflow.stored_model import RESULTS_FILE, ModelCard, check_format

SetKey = tuple[str, int]  # A role, and a place among its sets.


class Run:
    def __init__(self, workdir: PathLike, name: str) -> None:
        self.workdir, self.name = as_path(workdir), name
        if not (self.workdir / RESULTS_FILE).exists():
            raise TempflaxError(
                f"{workdir}: expected a workdir with {RESULTS_FILE}; found none. If a run stopped "
                "early, its command resumes it."
            )
        results = read_json(self.workdir / RESULTS_FILE)
        check_format(results, self.workdir / RESULTS_FILE)
        self.phases: dict[str, Any] = results["phases"]
        self.shipped: str = results["shipped"]
        self.labels: list[str] = results["labels"]
        self.data: list[dict[str, Any]] = results["data"]
        self.train_years: list[int] = self.about(("train", 0))["years"]
        self.card = ModelCard.read(self.workdir / self.shipped)
        self.roles = [role for role in SCORED_ROLES if self.phases[self.shipped][role]]
        self.sets = [key for role in self.roles for key in self.sets_of(role)]
        # The sets that the model is judged on: dev only when no eval set has labels.
        labelled = [key for key in self.sets_of("eval") if not self.score(key)["estimated"]]
        self.judged = labelled or self.sets_of("dev")
        self._predictions = functools.cache(self._read_predictions)

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return yaml.safe_load((self.workdir / "config.yaml").read_bytes())

    @property
    def is_synthetic(self) -> bool:
        return any(str(one).startswith(synthetic.PREFIX) for one in self.config["data"]["train"])

    def sets_of(self, role: str) -> list[SetKey]:
        summary = self.phases[self.shipped][role]
        return [(role, place) for place in range(len(summary["sets"]))] if summary else []

    def about(self, key: SetKey) -> dict[str, Any]:
        return [about for about in self.data if about["role"] == key[0]][key[1]]

    def score(self, key: SetKey, phase: str | None = None) -> dict[str, Any]:
        """Here and below, `phase` is the shipped one unless given."""
        return self.phases[phase or self.shipped][key[0]]["sets"][key[1]]

    def predictions(self, key: SetKey, phase: str | None = None) -> Predictions:
        return self._predictions(key, phase or self.shipped)

    def labelled(self, key: SetKey, phase: str | None = None) -> Predictions:
        predictions = self.predictions(key, phase)
        return predictions.where(predictions.labels >= 0, predictions.name)

    def texts(self, key: SetKey, rows: np.ndarray) -> list[str]:
        """The texts of a set's `rows`, which must be rising. The others are not kept in memory."""
        texts, start = [], 0
        with (self.workdir / self.score(key)["predictions"]).open("rb") as file:
            for batch in pq.ParquetFile(file).iter_batches(columns=["text"]):
                inside = rows[(rows >= start) & (rows < start + len(batch))]
                texts += batch["text"].take(inside - start).to_pylist()
                start += len(batch)
        return texts

    def sample(self, key: SetKey, count: int) -> tuple[list[str], np.ndarray]:
        """The texts and years of up to `count` rows of a set, the same ones every time."""
        years = self.predictions(key).years
        rng = np.random.default_rng(0)
        rows = np.sort(rng.choice(len(years), min(count, len(years)), replace=False))
        return self.texts(key, rows), years[rows]

    def logs(self) -> dict[str, list[dict[str, Any]]]:
        return {phase: read_log(self.workdir / phase) for phase in self.phases}

    def _read_predictions(self, key: SetKey, phase: str) -> Predictions:
        score, temperature = self.score(key, phase), self.phases[phase]["temperature"]
        return read_predictions(self.workdir / score["predictions"], score["name"], temperature)
