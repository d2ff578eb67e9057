"""Whole runs on tiny models."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import TINY_ROWS, read_jsonl, write_jsonl

import tempflax
from tempflax.config_loading import load_config
from tempflax.data import synthetic
from tempflax.errors import TempflaxError
from tempflax.training.predictor import YearDraw
from tempflax.training.pseudo_labels import check_not_collapsed
from tempflax.workflow.base_model import BaseModel
from tempflax.workflow.datasets import load_data
from tempflax.workflow.stored_model import nearest_years, trained_years


def read(path):
    return json.loads(path.read_text())


def test_four_phases_run_and_record_their_parents(finished_run):
    results = read(finished_run / "results.json")
    assert list(results["phases"]) == ["teacher", "student", "finetune"]
    assert results["shipped"] == "finetune"
    assert results["phases"]["finetune"]["dev"]["overall"] > 0.7
    student, finetune = (read(finished_run / p / "tempflax.json") for p in ("student", "finetune"))
    assert student["parent"]["phase"] == "pseudo_labels"
    (about,) = finished_run.glob("finetune/weights/*/about/metadata")
    assert read(about)["parent"] == finetune["parent"] == {"phase": "student", "id": student["id"]}
    assert read(about)["format_version"] == 1


def test_the_same_call_again_trains_nothing(run_copy, tiny_config, monkeypatch):
    before = read(run_copy / "results.json")
    monkeypatch.delattr("tempflax.training.devices.Programs.run")
    assert json.loads(json.dumps(tempflax.run(tiny_config, run_copy))) == before


def test_pseudo_labels_open_in_pandas_and_are_the_teachers(finished_run):
    frame = pd.read_parquet(finished_run / "pseudo_labels")
    assert frame["row"].is_unique
    assert set(frame["year"]) == set(range(2013, 2022))
    np.testing.assert_equal(
        YearDraw(0, 2013, 2021).years(frame["row"].to_numpy()).tolist(), frame["year"].tolist()
    )
    teacher = tempflax.load(finished_run / "teacher")
    stored = frame[[f"probabilities.{label}" for label in teacher.labels]]
    np.testing.assert_allclose(
        stored, teacher.probabilities(frame["text"], frame["year"]), atol=0.02
    )


def test_a_rows_year_depends_on_the_seed_and_the_row_alone():
    rows = np.arange(9000)
    years = np.asarray(YearDraw(3, 2013, 2021).years(rows))
    assert np.abs(np.bincount(years - 2013) - 1000).max() < 120
    np.testing.assert_equal(np.asarray(YearDraw(3, 2013, 2021).years(rows[::-7])), years[::-7])
    assert (np.asarray(YearDraw(4, 2013, 2021).years(rows)) == years).mean() < 0.15


def test_a_collapsed_teacher_stops_the_run(tiny_config, tmp_path):
    untrained = tiny_config | {"teacher.learning_rate": 0, "teacher.epochs": 0.1}
    with pytest.raises(TempflaxError, match=r"100\.0% of the unlabelled rows"):
        tempflax.run(untrained, tmp_path / "run")
    assert not (tmp_path / "run/student").exists()


def test_a_lopsided_labelled_mix_is_no_collapse():
    pseudo = np.repeat([0, 1], [980, 20])
    check_not_collapsed(pseudo, np.repeat([0, 1], [960, 40]), ["a", "b"], 0.97)
    with pytest.raises(TempflaxError, match="'a'"):
        check_not_collapsed(pseudo, np.repeat([0, 1], [500, 500]), ["a", "b"], 0.97)


def test_a_loss_that_is_not_finite_stops_the_run(tiny_config, tmp_path):
    with pytest.raises(TempflaxError, match=r"not finite at step \d+.*teacher\.learning_rate"):
        tempflax.run(tiny_config | {"teacher.learning_rate": 1e30}, tmp_path / "run")
    assert not (tmp_path / "run/teacher/tempflax.json").exists()


def test_with_only_a_frame_to_train_on_the_teacher_ships(tiny_bert, tiny_data, tmp_path):
    frame = pd.DataFrame(read_jsonl(tiny_data / "train.jsonl"))
    names = {"film": "10", "book": "2", "game": "1"}
    things = [list(names)[place % 3] for place in range(len(frame))]
    frame = frame.assign(
        text=frame["text"].str[:12] + " " + things, label=[names[t] for t in things]
    )
    config = {"model.name": tiny_bert, "data.train": frame.sort_values("label")}
    config |= {"teacher": {"epochs": 12, "learning_rate": 3e-3}, "batch_size": 16}
    results = tempflax.run(config, tmp_path / "run")
    train, dev = results["data"]
    assert (results["shipped"], results["labels"]) == ("teacher", ["1", "2", "10"])
    assert train["rows"] + dev["rows"] == len(frame)
    assert dev["in_train"] == 0 < dev["rows"]
    texts = [f"so the show {thing}" for thing in names]
    assert tempflax.predict(tmp_path / "run", texts, "2015-03-01") == list(names.values())


def test_every_row_left_out_is_counted(tiny_config, tiny_data, tmp_path):
    rows, shared = (
        read_jsonl(tiny_data / "train.jsonl")[:50],
        read_jsonl(tiny_data / "dev.jsonl")[0],
    )
    odd = [{"text": " "}, {"label": ""}, {"text": shared["text"].upper() + "!"}]
    respelled = {"text": "the show " * 99, "label": f" {rows[0]['label'].upper()}"}
    train = write_jsonl(tmp_path / "train.jsonl", rows + [rows[0] | c for c in [*odd, respelled]])
    config = load_config(tiny_config | {"data.train": train})
    data = load_data(config, BaseModel.open(config.model).tokenizer)
    assert (data.classes, len(data.train)) == (("negative", "positive"), 51)
    assert data.train.left_out == {
        "without a label": 1,
        "without a text": 1,
        "also in dev or eval": 1,
    }


@pytest.mark.parametrize(
    ("key", "row", "message"),
    [
        ("data.eval", {"label": "neutral"}, "'negative', 'positive'.*found 'neutral'"),
        ("data.unlabeled", {"date": "soon"}, "line 1.*soon"),
        ("data.train", {}, "at least two classes"),
    ],
)
def test_bad_input_stops_the_run_before_its_first_step(tiny_config, tmp_path, key, row, message):
    good = {"text": "fine", "date": "2016-01-01", "label": "positive"}
    path = write_jsonl(tmp_path / "bad.jsonl", [good | row])
    with pytest.raises(TempflaxError, match=message):
        tempflax.run(tiny_config | {key: path}, tmp_path / "run")
    assert not (tmp_path / "run/teacher").exists()


def test_a_column_of_ids_is_not_taken_for_classes(tiny_config, tmp_path):
    rows = ({"text": "a", "date": 2016, "label": number} for number in range(10_001))
    with pytest.raises(TempflaxError, match="at most 10,000 different labels"):
        tempflax.run(
            tiny_config | {"data.train": write_jsonl(tmp_path / "ids.jsonl", rows)},
            tmp_path / "run",
        )


def test_evaluation_scores_every_row_once(finished_run, tiny_data):
    files = [tiny_data / "test_2021.jsonl", tiny_data / "test_2016.jsonl"]
    summary = tempflax.evaluate(finished_run, files)
    later, within = summary["sets"]
    assert [later["rows"], within["rows"]] == [TINY_ROWS["test_2021"], TINY_ROWS["test_2016"]]
    frame = pd.DataFrame(read_jsonl(files[0]))
    predicted = tempflax.predict(finished_run, frame["text"], frame["date"])
    assert later["accuracy"] == (frame["label"] == predicted).mean()
    assert later["rpd"] == pytest.approx(later["macro_f1"] / within["macro_f1"] - 1)
    stored = read(finished_run / "results.json")["phases"]["finetune"]["eval"]
    assert summary["overall"] == pytest.approx(stored["overall"])


def test_an_unseen_year_reads_as_the_nearest_trained_one(finished_run):
    assert trained_years(np.repeat([2015, 2016, 2017], [900, 4000, 7])) == {2015, 2016}
    known = np.array([2013, 2014, 2018])
    assert nearest_years(np.array([1990, 2015, 2016, 2027]), known).tolist() == [
        2013,
        2014,
        2018,
        2018,
    ]
    teacher = tempflax.load(finished_run / "teacher")
    last, future = teacher.probabilities(["the show was sick"] * 2, [2016, 2027])
    np.testing.assert_allclose(last, future, atol=1e-6)


@pytest.mark.parametrize(("prefix", "low", "high"), [(True, 0.95, 1.0), (False, 0.0, 0.6)])
def test_only_a_prefixed_model_learns_words_that_change_with_the_year(prefix, low, high, tmp_path):
    overrides = {"model.year_prefix": prefix, "data.unlabeled": None, "data.eval": None}
    tempflax.run("quickstart", tmp_path / "run", overrides=overrides)
    turning = synthetic.RISING + synthetic.FALLING
    rows = [row for row in synthetic.generate("dev") if row["text"].endswith(turning)]
    assert (
        low
        <= tempflax.evaluate(tmp_path / "run", pd.DataFrame(rows))["sets"][0]["accuracy"]
        <= high
    )
