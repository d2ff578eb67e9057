import csv
import json
import os

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest

from tempflax.data import writer
from tempflax.data.reader import Reader
from tempflax.data.writer import check_output, write_records
from tempflax.errors import TempflaxError

TEXTS = [
    "<r>a & b</r>",
    *("=SUM(A1:A9)", "@kim hello", "'=quoted", "'tis so", "-5", "- a list", "\ttabbed", "NA", ""),
    *('"hi", she said', "two\nlines", "old\rMac", "bell\a", "https://example.org", "naïve 🙂"),
]
ROWS = [
    {"id": f"00{i}", "text": text, "year": 2010 + i, "label": "-1"} for i, text in enumerate(TEXTS)
]
PREDICTION = {"id": "007", "year": 2020, "label": "=a", "probabilities": {"=a": 0.25, "b": 0.75}}


@pytest.mark.parametrize(
    "ending",
    ["jsonl", "jl.gz", "json", "json.gz", "csv", "CSV", "tsv", "tsv.gz", "parquet", "xlsx"],
)
def test_the_reader_gets_back_what_was_written(tmp_path, ending):
    assert write_records(tmp_path / f"out.{ending}", iter(ROWS)) == len(ROWS)
    (rows,) = Reader(tmp_path / f"out.{ending}")
    assert rows.texts == TEXTS
    assert rows.ids == [row["id"] for row in ROWS]
    assert rows.years.tolist() == [row["year"] for row in ROWS]
    assert set(rows.labels) == {"-1"}


def test_probabilities_stay_nested_or_become_columns(tmp_path):
    for ending in ("json", "parquet", "csv", "xlsx"):
        write_records(tmp_path / f"out.{ending}", [PREDICTION])
    header = ["id", "year", "label", "probabilities.=a", "probabilities.b"]
    assert json.loads((tmp_path / "out.json").read_text()) == [PREDICTION]
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [PREDICTION]
    table = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert table == [header, ["007", "2020", "'=a", "0.25", "0.75"]]
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values) == [tuple(header), ("007", 2020, "=a", 0.25, 0.75)]
    assert sheet["C2"].data_type == "s"


def test_standard_output_takes_json_lines_and_numpy_values(capsys):
    assert write_records(None, [{"year": np.int16(2020), "p": np.float32(0.5)}] * 2) == 2
    lines = capsys.readouterr().out.splitlines()
    assert list(map(json.loads, lines)) == [{"year": 2020, "p": 0.5}] * 2


@pytest.mark.parametrize("ending", ["jsonl", "csv.gz", "parquet", "xlsx"])
def test_a_failure_midway_leaves_nothing(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(writer, "CHUNK_ROWS", 2)

    def records():
        yield from ROWS
        raise TempflaxError("a bad line")

    with pytest.raises(TempflaxError, match="a bad line"):
        write_records(tmp_path / f"out.{ending}", records())
    assert os.listdir(tmp_path) == []


def test_a_table_has_every_column_or_is_refused(tmp_path, monkeypatch):
    records = [{"year": 2020}, {"id": "a", "year": 2021}]
    write_records(tmp_path / "out.csv", records)
    assert (tmp_path / "out.csv").read_text() == "year,id\n2020,\n2021,a\n"
    monkeypatch.setattr(writer, "CHUNK_ROWS", 1)
    with pytest.raises(TempflaxError, match="'id'"):
        write_records(tmp_path / "out.csv", records)


def test_xlsx_refuses_what_it_would_cut(tmp_path, monkeypatch):
    with pytest.raises(TempflaxError, match="32,767"):
        write_records(tmp_path / "out.xlsx", [{"text": "a" * 40_000}])
    monkeypatch.setattr(writer, "XLSX_MAX_ROWS", 3)
    with pytest.raises(TempflaxError, match="3 rows"):
        write_records(tmp_path / "out.xlsx", ROWS)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("out.txt", ".jsonl"), ("out.xlsx.gz", ".jsonl"), ("missing/out.csv", "no folder")],
)
def test_a_bad_output_is_refused_early(tmp_path, name, cause):
    with pytest.raises(TempflaxError, match=cause):
        check_output(tmp_path / name)
