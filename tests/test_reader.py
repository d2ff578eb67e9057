import bz2
import gzip
import io
import json
import subprocess
import sys
import zipfile
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

from tempflax.data import json_files, text
from tempflax.data.reader import Reader, ReadOptions, label_key
from tempflax.data.sources import expand, fingerprint
from tempflax.errors import TempflaxError

POSTS = [("rain, again", 2014, "bad"), ('a "fine"\nday', 2015, "good"), ("NA", 2021, "good")]
RECORDS = [{"text": t, "date": f"{year}-03-25", "label": label} for t, year, label in POSTS]
FRAME = pd.DataFrame(RECORDS)
CSV = FRAME.to_csv(index=False)
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def read(source, labels="optional", **options):
    chunks = Reader(source, ReadOptions(**options), labels)
    return [
        row
        for rows in chunks
        for row in zip(rows.texts, rows.years, rows.labels or [None] * len(rows), strict=True)
    ]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "d mmm yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return buffer.getvalue()


SHEET = [["Text", "Date", "Label"], *([t, date(year, 3, 25), label] for t, year, label in POSTS)]


@pytest.fixture
def save(tmp_path):
    def write(content, name="posts"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


SHAPES = {
    "CSV": CSV,
    "no final newline": CSV.rstrip(),
    "TSV": FRAME.to_csv(sep="\t"),
    "TSV with the text last": FRAME[["date", "label", "text"]].to_csv(sep="\t", index=False),
    "bars and old Mac lines": FRAME.to_csv(sep="|", lineterminator="\r"),
    "from Excel": "\ufeffsep=;\r\n[My export];;\r\n;;\r\n"
    + FRAME.to_csv(sep=";", index=False, lineterminator="\r\n")
    + ";;\r\n",
    "other names": CSV.replace("text,date,label", "Tweet Text,createdAt (UTC), SENTIMENT "),
    "typed with spaces": 'date, text, label\n2014, "rain, again", bad\n'
    '2015, "a ""fine""\nday", good \n\n2021, NA, good,\n',
    "joined files": FRAME[:1].to_csv(index=False) + "\ufeff" + FRAME[1:].to_csv(index=False),
    "JSON Lines": LINES,
    "loose JSON Lines": "\ufeff\n" + LINES.replace("}\n", "},\r\n\r\n"),
    "joined JSON Lines": "}{".join(LINES.rsplit("}\n{", 1)),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "wrapped": json.dumps({"title": "Posts", "users": [{"id": 1}], "posts": RECORDS}),
    "pages": "\n".join(
        map(json.dumps, [{"data": RECORDS[:1]}, {"meta": {"count": 0}}, {"data": RECORDS[1:]}])
    ),
    "Twitter archive": "window.YTD.tweets.part0 = " + json.dumps([{"tweet": r} for r in RECORDS]),
    "lists": json.dumps(FRAME.to_dict("list")),
    **{f"pandas {o}": FRAME.to_json(orient=o) for o in ("columns", "index", "split", "table")},
    "Parquet": FRAME.assign(date=pd.to_datetime(FRAME["date"], utc=True)).to_parquet(),
    "nested Parquet": pd.DataFrame({"tweet": RECORDS}).to_parquet(),
    "xlsx": workbook(Notes=[["About this file"]], Posts=[["My posts"], [], *SHEET]),
    "gzip": gzip.compress(LINES.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "zip": zipped({"a/posts.csv": CSV, "a/README.txt": "Hello", "__MACOSX/a/._posts.csv": "\0"}),
    "xlsx in a zip": zipped({"posts.xlsx": workbook(Posts=SHEET)}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_reads_the_same_from_a_file_and_a_pipe(save, monkeypatch, shape):
    path = save(SHAPES[shape])
    assert read(path, "required") == POSTS

    class Pipe(io.BufferedReader):
        def seekable(self):
            return False

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(io.BytesIO(path.read_bytes()))))
    assert read("-") == POSTS


@pytest.mark.parametrize("block", [97, 128, 301])
@pytest.mark.parametrize("shape", ["csv", "lines", "array", "wrapped"])
def test_records_may_straddle_blocks_and_errors_keep_their_line(save, monkeypatch, shape, block):
    monkeypatch.setattr(text, "CHUNK_CHARS", block)
    monkeypatch.setattr(json_files, "MAX_RECORD_CHARS", 1000)
    posts = [(f'é🙂\r\n"{i}"\u2028', 2000 + i % 20, "good") for i in range(200)]
    records = [{"text": t, "year": year, "label": label} for t, year, label in posts]

    def content():
        return {
            "csv": pd.DataFrame(records).to_csv(index=False, lineterminator="\r\n"),
            "lines": "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
            "array": json.dumps(records, indent=1),
            "wrapped": json.dumps({"a": [{"b": 1}], "data": records, "next": [1]}, indent=1),
        }[shape]

    assert read(save(content())) == posts
    records[150]["year"] = "soon"
    line = {"csv": 302, "lines": 151, "array": 752, "wrapped": 758}[shape]
    with pytest.raises(TempflaxError, match=f"line {line}: column 'year'.*'soon'"):
        read(save(content()))


REFUSALS = {
    "two texts": ("text,body,date\na,b,2014\n", "'text' and 'body'.*--text_column"),
    "two dates": ("text,date,created_at\na,2014,2015\n", "--date_column"),
    "two labels": ("text,date,label,sentiment\na,2014,b,c\n", "--label_column"),
    "no text": ("words,date\na,2014\n", "--text_column.*0 'words', 1 'date'"),
    "only texts": ("text\nyes, please\n", "no date column.*0 'text'"),
    "no header": ("a,2014\nb,2015\n", "positions"),
    "only a user's date": ('{"text": "a", "user": {"created_at": 2009}}\n', "--date_column"),
    "blank date": ("text,date\na,2014\nb,\n", "line 3.*found none"),
    "bare comma": ("date,text\n2014,a\n2015,b, c\n", "line 3: expected 2 fields, found 3"),
    "bare line break": ("date,text\n2014,a\nb\n", "line 3: expected 2 fields, found 1"),
    "open quote": ('date,text\n2014,"a\n2015,b\n', "line 2.*quote"),
    "cut CSV": ("date,text,label\n2014,a,good\n2015,half a te", "line 3.*cut off"),
    "cut lines": (LINES[:-20], "line 3.*cut off"),
    "cut array": (json.dumps(RECORDS)[:-1], "cut off"),
    "cut gzip": (gzip.compress(LINES.encode())[:-9], "cut off"),
    "cut zip": (SHAPES["zip"][:-30], "cut off"),
    "cut Parquet": (SHAPES["Parquet"][:-9], "cut off"),
    "damaged xlsx": (zipped({"xl/workbook.xml": "<"}), "damaged"),
    "Python's repr": (LINES + "{'text': 'a'}\n", "line 4.*double quotes"),
    "not a record": (LINES + "7\n", "line 4: expected a record"),
    "several labels": ('{"text": "a", "date": 2014, "label": [1, 2]}', "expected one label"),
    "cp1252": ("text,date\na,2014\ncafé,2015\n".encode("cp1252"), "line 3.*--encoding"),
    "UTF-16": (CSV.encode("utf-16"), "--encoding"),
    "UTF-16 without a mark": (CSV.encode("utf-16-le"), "--encoding"),
    "two sheets": (workbook(Old=SHEET, New=SHEET), "'Old', 'New' with --sheet"),
    "xls": (b"\xd0\xcf\x11\xe0", "save it as"),
    "web page": ("<!DOCTYPE html><html>", "web page"),
    "header only": ("text,date\n", "found none"),
    "empty": ("", "found none"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_names_the_file_and_the_cause(save, case):
    content, cause = REFUSALS[case]
    with pytest.raises(TempflaxError, match=f"posts.*{cause}"):
        read(save(content))


def test_flags_settle_what_was_refused(save):
    two_texts = save(REFUSALS["two texts"][0])
    assert read(two_texts, text_column="Body") == read(two_texts, text_column="1") != []
    assert read(save(REFUSALS["two labels"][0]), "ignored") == [("a", 2014, None)]
    assert read(save(CSV.encode("utf-16")), encoding="utf-16") == POSTS
    assert read(save(workbook(Old=SHEET[:2], New=SHEET)), sheet="new") == POSTS
    nested = save(REFUSALS["only a user's date"][0])
    assert read(nested, date_column="user.created_at") == [("a", 2009, None)]
    with pytest.raises(TempflaxError, match="--label_column"):
        read(nested, "required", date_column="user.created_at")
    with pytest.raises(TempflaxError, match="no column 'txt'"):
        read(save(CSV), text_column="txt")
    with pytest.raises(TempflaxError, match="no encoding 'ansi1'"):
        read(save(CSV), encoding="ansi1")


@pytest.mark.parametrize("top", ["", "mood,when,words\n", "Survey\n\nmood,when,words\n"])
def test_positions_work_with_or_without_a_header(save, top):
    path = save(top + "0,2014,2\n1,2015,text\n")
    rows = read(path, label_column="0", date_column="1", text_column="2")
    assert rows == [("2", 2014, "0"), ("text", 2015, "1")]


def test_a_dated_title_is_not_a_record(save):
    path = save("Exported,2024-01-05\ntext,when,mood\na,2014,good\n")
    assert read(path, date_column="1") == [("a", 2014, None)]


def test_a_row_that_is_only_presumed_a_header_is_counted(save):
    reader = Reader(save("a,soon\nb,2014\n"), ReadOptions(text_column="0", date_column="1"))
    assert [rows.texts for rows in reader] == [["b"]]
    assert reader.skipped == {"rows taken for a header": 1}


@pytest.mark.parametrize(
    "texts", [['"Hi" she said', "plain"], ['"never closed', 'is 5"'], ['"all"', 'a "part"']]
)
def test_a_tsv_without_quoting_keeps_its_quotes(save, texts):
    path = save("text\tyear\n" + "".join(f"{t}\t2014\n" for t in texts))
    assert [row[0] for row in read(path)] == texts


def test_apostrophes_in_other_peoples_files_stay(save):
    assert read(save("text,date\r\n'@kim',2014\r\n"))[0][0] == "'@kim'"


@pytest.mark.parametrize("block", [100, 2**20])
def test_tweet_streams(save, monkeypatch, block):
    monkeypatch.setattr(text, "CHUNK_CHARS", block)
    common = {"created_at": "Tue Mar 25 08:15:00 +0000 2014", "id": 2**62 + 1}
    tweets = [
        {"text": "short"} | common,
        {"delete": {"status": {"id": 1}}},
        {"text": "cut sh…", "extended_tweet": {"full_text": "cut short no more"}} | common,
        {"full_text": "cut emoji \ud83d", "score": float("nan")} | common,
        {"text": None, "label": 1.0} | common,
    ]
    reader = Reader(save("\n".join(map(json.dumps, tweets))))
    chunks = list(reader)
    texts = [t for rows in chunks for t in rows.texts]
    assert texts == ["short", "cut short no more", "cut emoji \ufffd", ""]
    assert chunks[-1].labels[-1] == "1"
    assert chunks[0].ids[0] == str(2**62 + 1)
    assert reader.skipped == {"Twitter notices": 1}


@pytest.mark.parametrize("block", [100, 2**20])
def test_a_renamed_key_is_not_read_as_blank(save, monkeypatch, block):
    monkeypatch.setattr(text, "CHUNK_CHARS", block)
    with pytest.raises(TempflaxError, match="'content'"):
        read(save(LINES + '{"content": "a", "date": 2014}\n'))


def test_labels_are_canonical(save):
    written = [1, 1.0, " 1 ", "1.0e+00", "-1.0", 0.5, True, " Very good\xa0", "", None, "#N/A"]
    path = save(json.dumps([{"text": "a", "year": 2014, "label": label} for label in written]))
    expected = ["1", "1", "1", "1", "-1", "0.5", "true", "Very good", None, None, None]
    assert [row[2] for row in read(path)] == expected
    assert label_key("Very  GOOD.") == label_key("very good") != label_key("good")


def test_layout_and_skipped_rows_are_reported(save):
    reader = Reader(save(SHAPES["from Excel"]))
    for _ in range(2):
        assert sum(map(len, reader)) == 3
        (layout,) = reader.layouts
        assert (layout.format, layout.delimiter, layout.header_line) == ("CSV", ";", 4)
        assert (layout.text_column, layout.date_style, layout.rows) == ("text", "ISO 8601", 3)
        assert reader.skipped == {"title lines": 2, "blank rows": 2}


def test_folders_globs_and_lists(save, tmp_path):
    second, first = save(LINES, "data/b.jsonl"), save(CSV, "data/a[1].csv")
    for litter in ("README.md", ".DS_Store", "~$a.xlsx"):
        save("litter", f"data/{litter}")
    assert expand(tmp_path) == expand(f"{tmp_path}/**/[ab]*") == [str(first), str(second)]
    assert read([first, second]) == POSTS * 2
    for missing in (tmp_path / "c.csv", tmp_path / "*.tsv", "https://example.org/a.csv", []):
        with pytest.raises(TempflaxError):
            expand(missing)


def test_fingerprints_follow_content(save):
    assert fingerprint(save(CSV, "a")) == fingerprint(save(CSV, "b")) != fingerprint(save(LINES))
    assert fingerprint(FRAME) == fingerprint(FRAME.copy()) != fingerprint(FRAME[::-1])
    with pytest.raises(TempflaxError, match="pipe"):
        fingerprint("-")


def test_frames():
    assert read(FRAME) == POSTS
    assert read(FRAME.drop(columns="date").set_index(pd.to_datetime(FRAME["date"].values))) == POSTS
    gaps = pd.DataFrame({"text": ["a", None], "date": datetime(2014, 3, 25), "label": [1, np.nan]})
    assert read(gaps) == [("a", 2014, "1"), ("", 2014, None)]


def test_hugging_face_datasets_give_class_names():
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_list(RECORDS).class_encode_column("label")
    backwards = dataset.select([2, 1, 0])
    assert read(dataset) == read(backwards)[::-1] == POSTS
    assert (
        fingerprint(dataset) == fingerprint(backwards.select([2, 1, 0])) != fingerprint(backwards)
    )


def test_small_files_need_no_heavy_library(save):
    script = (
        "import sys, tempflax.data.writer; from tempflax.data.reader import Reader;"
        "list(Reader(sys.argv[1:])); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, save(CSV, "a.csv"), save(LINES, "b.jsonl")]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert not loaded & {"pandas", "pyarrow", "openpyxl", "jax", "tensorflow_datasets", "etils"}


def test_exports(shared_data):
    folder = shared_data / "exports"
    expected = list(map(json.loads, (folder / "expected.jsonl").read_text().splitlines()))
    causes = {
        "bad_cut_off_last_line.jsonl": "line 12.*cut off",
        "bad_date_on_line_3.jsonl": "line 3.*date",
        "bad_no_date_column.csv": "no date column",
        "needs_columns_headerless.csv": "--text_column.*--date_column.*--label_column",
        "needs_encoding_cp1252.csv": "--encoding",
    }
    flags = {
        "needs_columns_headerless.csv": {"label_column": 0, "date_column": 2, "text_column": 5},
        "needs_encoding_cp1252.csv": {"encoding": "cp1252"},
    }
    for path in folder.iterdir():
        if path.name in causes:
            with pytest.raises(TempflaxError, match=f"{path.name}.*{causes[path.name]}"):
                read(path)
        if not path.name.startswith("bad_"):
            rows = read(path, **flags.get(path.name, {}))
            assert [row[:2] for row in rows] == [(row["text"], row["year"]) for row in expected]
            if "label" in path.read_text("latin-1").lower() or path.name in flags:
                assert [label_key(row[2]) for row in rows] == [row["label"] for row in expected]


@pytest.mark.parametrize(
    ("pattern", "count", "years"),
    [
        ("longeval/train.json", 49_608, (2014, 2017)),
        ("longeval/interim_eval_*.json", 2 * 1344, (2016, 2019)),
        ("longeval/interim_test_*.json", 3 * 908, (2016, 2021)),
        ("longeval/unlabeled_standin.jsonl.gz", 72_424, (2011, 2021)),
        ("arxiv", 145_602, (2007, 2019)),
    ],
)
def test_real_corpora(shared_data, pattern, count, years):
    found = np.concatenate([rows.years for rows in Reader(shared_data / pattern)])
    assert (len(found), (found.min(), found.max())) == (count, years)
