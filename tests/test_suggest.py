"""Choosing rows to label, and the sheet that holds them."""

import numpy as np
import pandas as pd
import pytest
from helpers import read_jsonl, write_jsonl

import tempflax
from tempflax import cli
from tempflax.data import regrouping
from tempflax.data.reader import Reader, ReadOptions
from tempflax.errors import TempflaxError
from tempflax.training.similarity import representatives
from tempflax.workflow.label_sheet import check_sheet, write_sheet
from tempflax.workflow.suggestions import priorities

RECORDS = [
    {"id": "007", "year": 2020, "text": '=cmd("café"), twice', "label": None},
    {"id": "8", "year": 2021, "text": "two\nlines", "label": None},
]


def test_doubt_and_recency_both_raise_the_priority():
    sure, unsure = [0.9, 0.05, 0.05], [0.1, 0.5, 0.4]
    old, doubted, recent = priorities(np.array([sure, unsure, sure]), np.array([2015, 2015, 2019]))
    assert doubted == pytest.approx(old + np.log2(0.9 / 0.15))
    assert recent == pytest.approx(old + 1)


def test_every_cluster_gets_one_representative():
    groups = np.repeat(np.arange(5), 20)
    vectors = 30 + 10 * np.eye(8)[groups] + np.random.default_rng(0).normal(size=(100, 8))
    assert groups[representatives(vectors.astype(np.float32), 5)].tolist() == [0, 1, 2, 3, 4]


def test_equal_vectors_still_give_enough_representatives():
    assert len(set(representatives(np.ones((9, 4), np.float32), 4))) == 4


def test_suggestions_are_doubted_distinct_and_independent_of_chunks(
    finished_run, tiny_data, tmp_path, monkeypatch
):
    rows = [{"text": r["text"], "year": 2021} for r in read_jsonl(tiny_data / "unlabeled.jsonl")]
    copies = [{"text": row["text"].upper() + "!", "year": 2013} for row in rows]
    path = write_jsonl(tmp_path / "new.jsonl", [*copies, {"text": " ", "year": 2021}, *rows])
    picked = tempflax.suggest(finished_run, path, 10)
    texts, model = [record["text"] for record in picked], tempflax.load(finished_run)
    assert len({text.lower().rstrip("!") for text in texts} - {" "}) == 10
    usual = model.probabilities([row["text"] for row in rows], 2021).max(1)
    theirs = model.probabilities(texts, [record["year"] for record in picked]).max(1)
    assert theirs.max() < np.median(usual)
    monkeypatch.setattr(regrouping, "CHUNK_ROWS", 100)
    again = tempflax.suggest(finished_run, path, 10)
    assert len({record["text"] for record in again} & set(texts)) >= 8  # Up to rounding.


def test_a_filled_sheet_trains_and_is_not_suggested_again(
    finished_run, tiny_config, tiny_data, tmp_path, capsys
):
    sheet, source = tmp_path / "sheet.xlsx", tiny_data / "unlabeled.jsonl"
    command = ["suggest", f"--model={finished_run}", f"--input={source}", f"--output={sheet}"]
    assert cli.dispatch([*command, "--rows=12"]) == 0
    assert "negative, positive" in capsys.readouterr().err
    frame = pd.read_excel(sheet, dtype=object)
    assert len(frame) == 12 and frame["label"].isna().all()
    frame.loc[:8, "label"] = "Positive"
    frame.to_excel(sheet, index=False)
    assert cli.dispatch(command) == 1
    assert "may hold labels" in capsys.readouterr().err

    changes = {"data.train": [tiny_config["data.train"], sheet], "teacher.epochs": 0.1}
    changes |= {"data.unlabeled": None, "data.exclude_eval_texts": False}
    results = tempflax.run(tiny_config | changes, tmp_path / "run")
    assert results["labels"] == ["negative", "positive"]
    assert results["data"][0]["rows"] == 403 + 9
    left = {record["text"] for record in tempflax.suggest(finished_run, source, 1000, sheet)}
    assert [text in left for text in frame["text"]] == [False] * 9 + [True] * 3


@pytest.mark.parametrize(
    ("ending", "flags"),
    [
        *((ending, {}) for ending in ["csv", "xlsx", "jsonl", "parquet"]),
        ("xlsx", {"text_column": "post.words", "date_column": "When", "label_column": "Mood"}),
        ("xlsx", {"text_column": "5", "date_column": "2", "label_column": "0"}),
        ("parquet", {"text_column": "0", "label_column": "id"}),
    ],
)
def test_a_sheet_reads_back_under_the_users_flags(tmp_path, ending, flags):
    path, options = tmp_path / f"sheet.{ending}", ReadOptions(**flags)
    write_sheet(path, [record | {"label": "b"} for record in RECORDS], options, ["a", "b"])
    (rows,) = Reader(path, options, "required")
    assert rows.texts == [record["text"] for record in RECORDS]
    assert (rows.years.tolist(), rows.labels) == ([2020, 2021], ["b", "b"])


@pytest.mark.parametrize("options", [ReadOptions(encoding="cp1252"), ReadOptions(text_column="0")])
def test_a_text_sheet_is_refused_under_reading_flags(tmp_path, options):
    check_sheet(tmp_path / "sheet.xlsx", options)
    with pytest.raises(TempflaxError, match=r"ending in \.xlsx"):
        check_sheet(tmp_path / "sheet.csv", options)


@pytest.mark.parametrize("rows", [0, 10_001])
def test_a_count_past_the_limits_is_refused(finished_run, rows):
    with pytest.raises(TempflaxError, match="expected 1 to 10,000"):
        tempflax.suggest(finished_run, "missing.csv", rows)
