"""A workdir of format version 1 must open and resume under every later release.

Running this file makes the folder for the current version. Never remake one that was released.
"""

import contextlib
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from faults import at_step, no_report, terminate  # noqa: F401
from helpers import read_jsonl, write_jsonl, write_tiny_bert

import tempflax
from tempflax import TempflaxError
from tempflax.data import synthetic
from tempflax.errors import Interrupted

STORED = Path(__file__).parent / "format_1"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Its paths are relative. The fine-tune is stopped at step 4, and the rest is finished."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    return json.loads(Path("probabilities.json").read_text())


def probabilities(model):
    rows = read_jsonl(Path("dev.jsonl"))
    texts = [row["text"] for row in rows]
    return tempflax.load(model, precision="fp32").probabilities(texts, 2016)


def test_it_predicts_what_it_did(stored):
    assert np.ptp(stored["student"], axis=0).max() > 0.05  # The texts matter to it.
    for model, phase in {"run": "student", "run/teacher": "teacher"}.items():
        np.testing.assert_allclose(probabilities(model), stored[phase], atol=1e-4)


def test_it_resumes(stored, capsys):
    results = tempflax.run("run/config.yaml", "run")
    said = capsys.readouterr().err
    assert said.count("already finished") == 3 and "finetune: resuming from step 4" in said
    assert results["shipped"] == "finetune"
    np.testing.assert_allclose(probabilities("run"), stored["finetune"], atol=1e-3)


@pytest.mark.parametrize("file", ["workdir.json", "student/tempflax.json"])
def test_a_later_format_is_refused(stored, file):
    path = Path("run", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(TempflaxError, match=r"found 99.*upgrade"):
        tempflax.run("run/config.yaml", "run")


def make():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    write_tiny_bert(Path("model"), **sizes)
    for split, count in {"train": 96, "dev": 12, "unlabeled": 24}.items():
        write_jsonl(Path(f"{split}.jsonl"), itertools.islice(synthetic.generate(split), count))
    config = {f"data.{split}": f"{split}.jsonl" for split in ("train", "dev", "unlabeled")} | {
        "model.name": "model",
        "model.dropout": 0,  # The masks are no part of the format.
        "model.calibrate": False,
        "ship": "last",
        "teacher.epochs": 30,
        "teacher.learning_rate": 0.02,
        "student.steps": 60,
        "finetune.epochs": 2,
        "finetune.learning_rate": 0.001,
        "checkpoint.every_steps": 4,
        "compute.precision": "fp32",
    }
    tempflax.run(config, "run", until="student")
    with at_step(4, terminate), contextlib.suppress(Interrupted):
        tempflax.run(config, "run")
    tempflax.run(config, shutil.copytree("run", "whole"))
    phases = ("teacher", "student", "finetune")
    expected = {phase: probabilities(f"whole/{phase}").round(6).tolist() for phase in phases}
    Path("probabilities.json").write_text(json.dumps(expected) + "\n")
    for folder in ("whole", *Path("run").glob("*/events")):  # Events are named after the host.
        shutil.rmtree(folder)
    for path in Path("run").rglob("commit_success.txt"):  # Orbax notes the absolute path.
        path.write_text("Committed.\n")
    for name in ("report.html", ".lock"):
        Path("run", name).unlink(missing_ok=True)


if __name__ == "__main__":
    folder = STORED.with_name(f"format_{tempflax.FORMAT_VERSION}")
    folder.mkdir()
    with contextlib.chdir(folder):
        make()
