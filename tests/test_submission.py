import zipfile

import pytest
from helpers import write_jsonl

import tempflax
from tempflax.cli import dispatch

TEXTS = ["the film was great ", "the walk\twas\ndull"]


def submit(model, inputs, output, *flags):
    given = [f"--input={path}" for path in inputs]
    return dispatch(["submit", f"--model={model}", *given, f"--output={output}", *flags])


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def year_file(folder, year):
    rows = [{"pp_text": f"{year} {text}", "created_at": year} for text in TEXTS]
    return write_jsonl(folder / f"{year}.jsonl", rows)


def test_the_years_say_which_file_is_which(finished_run, tmp_path):
    inputs = [year_file(tmp_path, year) for year in (2021, 2016, 2018)]
    assert submit(finished_run, inputs, tmp_path / "out.zip") == 0
    model, expected = tempflax.load(finished_run), {}
    for role, year in {"within": 2016, "short": 2018, "long": 2021}.items():
        first, second = model.predict([f"{year} {text}" for text in TEXTS], year)
        expected[f"submission/predicted_test_{role}.txt"] = (
            f"1\t{year} the film was great \t{first}\n2\t{year} the walk was dull\t{second}\n"
        )
    assert contents(tmp_path / "out.zip") == expected


def test_the_practice_round_has_the_lines_of_the_organisers(finished_run, shared_data, tmp_path):
    def without_labels(text):
        return [line.rpartition("\t")[0] for line in text.split("\n")]

    folder, output = shared_data / "longeval", tmp_path / "out.zip"
    assert submit(finished_run, [folder / "interim_eval_*.json"], output, "--round=practice") == 0
    found = contents(output)
    assert found["submission/predicted_eval_long.txt"] == ""
    for role, year in {"within": 2016, "short": 2018}.items():
        theirs = (folder / f"official_baseline_eval_{year}.txt").read_text()
        ours = found[f"submission/predicted_eval_{role}.txt"]
        assert without_labels(ours) == without_labels(theirs)


@pytest.mark.parametrize(
    ("years", "output", "flags", "message"),
    [
        ([2016, 2018], "out.zip", [], "Expected 3 files"),
        ([2016, 2016, 2021], "out.zip", [], "both from 2016"),
        ([2016, 2018], "out.zip", ["--round=final"], "test or practice"),
        ([2016, 2018, 2021], "out.txt", [], "ending in .zip"),
    ],
)
def test_mistakes_are_refused(finished_run, tmp_path, capsys, years, output, flags, message):
    inputs = [year_file(tmp_path, year) for year in years]
    assert submit(finished_run, inputs, tmp_path / output, *flags) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / output).exists()
