import numpy as np
import pytest
from helpers import read_jsonl

import tempflax
from tempflax.cli import dispatch
from tempflax.workflow.probe import parse_years

TEXT = "the film was sick"


def test_each_year_is_read_as_written(finished_run, tmp_path, capsys):
    teacher, output = finished_run / "teacher", tmp_path / "probe.jsonl"
    flags = [f"--model={teacher}", f"--text={TEXT}", "--years=2015-2016,2021", f"--output={output}"]
    assert dispatch(["probe", *flags]) == 0
    years, model = [2015, 2016, 2021], tempflax.load(teacher)
    expected = model.probabilities([TEXT] * 3, years, literal_years=True)[:, 1]
    records = read_jsonl(output)
    assert [record["year"] for record in records] == years
    found = [record["probabilities"]["positive"] for record in records]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert found[1] != found[2]  # predict would read 2021 as 2016.
    header, _, row, note = capsys.readouterr().out.splitlines()
    assert header.split()[-3:] == ["2015", "2016", "2021*"]
    assert row.split()[-4:] == ["positive", *(f"{share:.3f}" for share in expected)]
    assert "never trained" in note


def test_texts_come_from_files_and_cannot_steer_the_terminal(
    finished_run, tiny_data, tmp_path, capsys
):
    lines = tmp_path / "texts.txt"
    lines.write_text("\ufeffgreat, really\n\n\x1b[2Jdull\n")
    flags = ["probe", f"--model={finished_run}", "--label=Negative"]
    assert dispatch([*flags, f"--input={lines}"]) == 0
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split("  ")[0] for row in rows] == ["great, really", r"\x1b[2Jdull"]
    assert all("negative" in row for row in rows)
    assert dispatch([*flags, f"--input={tiny_data / 'test_2016.jsonl'}"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 2 + 61


@pytest.mark.parametrize("given", ["2021-2013", "13", "2013-", "0001", "2013,,2014"])
def test_wrong_years_are_refused(given):
    with pytest.raises(tempflax.TempflaxError, match="--years"):
        parse_years(given)


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "--text or --input"), (["--text=a", "--label=odd"], "negative, positive")],
)
def test_wrong_flags_are_explained(finished_run, capsys, flags, message):
    assert dispatch(["probe", f"--model={finished_run}", *flags]) != 0
    assert message in capsys.readouterr().err
