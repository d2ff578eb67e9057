import re

import pytest
from helpers import read_jsonl, write_jsonl

from tempflax.cli import dispatch

NEEDED_FLAGS = {
    "needs_columns_headerless.csv": ["--label_column=0", "--date_column=2", "--text_column=5"],
    "needs_encoding_cp1252.csv": ["--encoding=cp1252"],
}


@pytest.fixture
def inspect(tiny_bert, capsys):
    """Returns what the command printed, with runs of spaces made one."""

    def run(*arguments, status=0):
        flags = [a if str(a).startswith("--") else f"--input={a}" for a in arguments]
        assert dispatch(["inspect", f"--config.model.name={tiny_bert}", *flags]) == status
        return re.sub(" +", " ", "".join(capsys.readouterr()))

    return run


def rows_file(path, texts, **more):
    return write_jsonl(path, [{"text": text, "date": 2020, **more} for text in texts])


def test_one_file_is_described_and_written_as_read(inspect, tmp_path):
    path, output = tmp_path / "posts.csv", tmp_path / "rows.jsonl"
    path.write_text(
        "label;date;text\n"
        "good;2014-03-01;the film\n"
        " GOOD;2014-04-01;The film!\n"
        f"good;2015-01-01;{'dull ' * 100}\n"
        "b\x1bad;2015-01-01;\n"
        ";2015-01-01;the walk\n"
    )
    shown = inspect(path, f"--output={output}")
    for phrase in [
        "separated by ';'",
        "text in 'text'",
        "1 duplicates",
        "1 rows have no text",
        "longest 107",
        "1 texts would be cut to 64 tokens",
        "'GOOD' as 'good'",
        "year rows (no label) b\\x1bad good\n",
        "2014 2 0 0 2\n2015 3 1 1 1\nall 5 1 1 3",
    ]:
        assert phrase in shown
    rows = read_jsonl(output)
    assert [row["label"] for row in rows] == ["good", "good", "good", "b\x1bad", None]
    assert list(rows[0].items()) == [("text", "the film"), ("year", 2014), ("label", "good")]


def test_several_files_show_shared_texts_and_lost_punctuation(inspect, tmp_path):
    train = rows_file(tmp_path / "train.jsonl", [f"I'm at {n}!" for n in range(60)])
    test = rows_file(tmp_path / "test.jsonl", [f"I m at {n}" for n in range(53, 100)])
    shown = inspect(train, test)
    assert "7 in both train.jsonl and test.jsonl" in shown
    assert (
        "format:\n punctuation: 100% of the texts in train.jsonl, but 0% in test.jsonl\n\n" in shown
    )


def test_the_sample_of_a_long_file_stands_for_all_of_it(inspect, tmp_path):
    path = rows_file(tmp_path / "long.jsonl", ["so"] * 30_000 + ["so!"] * 30_000)
    share = re.search(r"\nlong.jsonl ([\d.]+)%", inspect(path))[1]
    assert float(share) == pytest.approx(50, abs=0.5)


def test_a_folder_of_many_files_counts_as_one(inspect, tmp_path):
    for number in range(20):
        rows_file(tmp_path / f"{number}.jsonl", ["a", "b"], label=f"class {number}")
    shown = inspect(tmp_path)
    assert "40 rows\n 20 files read as" in shown
    assert "class 19 2" in shown


def test_without_a_tokenizer_the_rest_is_shown(inspect, tmp_path):
    shown = inspect(rows_file(tmp_path / "a.jsonl", ["a", "a"]), f"--config.model.name={tmp_path}")
    assert "Tokens were not counted" in shown
    assert "1 duplicates" in shown


def test_the_input_is_not_overwritten(inspect, tmp_path):
    path = rows_file(tmp_path / "a.jsonl", ["a"])
    assert "also an input" in inspect(path, f"--output={path}", status=1)


def test_every_export_gives_the_expected_rows(inspect, shared_data, tmp_path):
    expected, output = read_jsonl(shared_data / "exports/expected.jsonl"), tmp_path / "rows.jsonl"
    for path in (shared_data / "exports").iterdir():
        if path.name.startswith("bad_"):
            assert path.name in inspect(path, status=1)
            continue
        shown = inspect(path, f"--output={output}", *NEEDED_FLAGS.get(path.name, []))
        keys = ["text", "year", "label"] if "label in" in shown else ["text", "year"]
        found = [list(row.items()) for row in read_jsonl(output)]
        assert found == [[(key, row[key]) for key in keys] for row in expected], path.name


def test_longeval_test_texts_lost_their_punctuation(inspect, shared_data):
    folder = shared_data / "longeval"
    shown = inspect(folder / "interim_eval_2016.json", folder / "interim_test_2016.json")
    assert re.search(r"punctuation: \d\d% .*eval_2016.json, but 0% in interim_test_2016", shown)
