import csv
import json

import numpy as np
import pandas as pd
import pytest
from helpers import as_flags

from tempflax.cli import dispatch
from tempflax.workflow.ablation import ROWS, compare
from tempflax.workflow.scores import Predictions


def test_ablate_shares_its_teacher_and_writes_three_tables(tiny_config, tmp_path, capsys):
    settings = tiny_config | {"student.steps": 20, "finetune.patience": 1}
    flags = ["--config=default", f"--workdir={tmp_path}", "--seeds=0", *as_flags(settings)]
    assert dispatch(["ablate", *flags]) == 0
    printed = capsys.readouterr()
    assert printed.err.count("teacher: reused") == 1
    assert printed.out == (tmp_path / "table.md").read_text()
    assert "test\\_2021" in (tmp_path / "table.tex").read_text()

    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        overall = [row for row in csv.DictReader(file) if row["set"] == "overall"]
    for row, record in zip(ROWS, overall, strict=True):
        results = json.loads((tmp_path / "seed_0" / row.run / "results.json").read_text())
        assert float(record["value"]) == pytest.approx(
            results["phases"][row.phase]["eval"]["overall"]
        )
    own_years = pd.read_parquet(tmp_path / "seed_0/no_aug/pseudo_labels")
    assert (own_years["year"] == own_years["true_year"]).all()


def test_the_paired_test_tells_a_gain_from_noise():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 1000)

    def row(accuracy):
        guesses = np.where(rng.random((2, 1000)) < accuracy, labels, 1 - labels)
        pairs = zip((2016, 2018), guesses, strict=True)
        return [Predictions(str(y), np.full(1000, y), labels, np.eye(2)[g]) for y, g in pairs]

    records = compare(
        [[row(accuracy) for accuracy in (0.7, 0.8, 0.7, 0.7, 0.7, 0.6)] for _ in "ab"]
    )
    overall = [record for record in records if record["set"] == "overall"]
    assert [record["p_value"] < 0.01 for record in overall[1:]] == [True, False, False, False, True]
    assert all(record["low"] < record["value"] < record["high"] for record in records)
    assert {record["set"] for record in records if record["measure"] == "rpd"} == {"2018"}
