import csv
import json
import subprocess
import sys

import pytest
from helpers import TEMPFLAX, as_flags, read_jsonl, write_jsonl

from tempflax.cli import dispatch
from tempflax.cli.commands import COMMANDS
from tempflax.config import Config
from tempflax.model.pretrained import Pretrained
from tempflax.workflow.workload import Workload


def test_help_and_import_load_nothing_heavy():
    script = (
        "import sys, tempflax, tempflax.cli as cli; cli.dispatch(['run', '--help']); "
        "assert not {'jax', 'numpy', 'transformers', 'pandas'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "teacher.learning_rate" in done.stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, capsys):
    assert dispatch([name, "--help"]) == 0
    assert f"usage: tempflax {name}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predcit", "Did you mean predict?"),
        ("run --workdir=x --config.teacher.epoch=1", "Did you mean --config.teacher.epochs?"),
        ("run --workdir=x --batch_size=1", "Did you mean --config.batch_size?"),
        ("run --work_dir=x", "Did you mean --workdir?"),
        ("run --workdir=x --config.seed=one", "seed: expected a whole number"),
        ("run --workdir=x --until=studnet", "Did you mean student?"),
        ("run --workdir=x", "--config.data.train"),
        ("run", "needs --workdir"),
        ("predict --model=nowhere --input=a.csv b.csv", "Put a glob in quotes"),
        ("predict --model=nowhere --input=a.csv", "no such folder"),
    ],
)
def test_mistakes_name_the_fix(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert dispatch(arguments.split()) != 0
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_run_ends_with_a_table(run_copy, tiny_config, capsys):
    assert dispatch(["run", f"--workdir={run_copy}", *as_flags(tiny_config)]) == 0
    printed = capsys.readouterr()
    assert "finetune (ships)" in printed.out
    assert "teacher: already finished" in printed.err


def test_predict_keeps_one_record_per_row_of_standard_input(finished_run):
    table = (
        "id;Text;Date\n007;the show was great;03/04/2015\n008;;2016\n009;"
        + "dull " * 99
        + ";2027\n"
    )
    command = [*TEMPFLAX, "predict", f"--model={finished_run}", "--input=-"]
    done = subprocess.run(command, input=table, capture_output=True, text=True, check=True)
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(r["id"], r["year"]) for r in records] == [("007", 2015), ("008", 2016), ("009", 2027)]
    for record in records:
        shares = record["probabilities"]
        assert record["label"] == max(shares, key=shares.get)
        assert sum(shares.values()) == pytest.approx(1)
    assert done.stderr == "standard input: 1 texts were cut to 64 tokens\n"


def test_predict_never_replaces_its_input(finished_run, tmp_path, capsys):
    rows = [{"text": "great", "date": "2016"}]
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    assert dispatch(["predict", f"--model={finished_run}", f"--input={path}", f"--output={path}"])
    assert "also an input" in capsys.readouterr().err
    assert read_jsonl(path) == rows


def test_evaluate_writes_json_or_a_table(finished_run, tiny_data, tmp_path, capsys):
    inputs = [f"--input={tiny_data}/{name}.jsonl" for name in ("test_2016", "unlabeled")]
    for name in ("scores.json", "scores.csv"):
        output = f"--output={tmp_path / name}"
        assert dispatch(["evaluate", f"--model={finished_run}/teacher", *inputs, output]) == 0
    assert "is an estimate" in capsys.readouterr().out
    summary = json.loads((tmp_path / "scores.json").read_text())
    assert [score["estimated"] for score in summary["sets"]] == [False, True]
    *_, overall = csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines())
    assert float(overall["macro_f1"]) == pytest.approx(summary["overall"])


def test_bench_reports_both_parts(tiny_bert, tmp_path, capsys):
    flags = [f"--config.model.name={tiny_bert}", "--steps=4", "--rows=2000"]
    assert dispatch(["bench", *flags, f"--output={tmp_path}/bench.json"]) == 0
    assert "real tokens per second" in capsys.readouterr().out
    result = json.loads((tmp_path / "bench.json").read_text())
    for part in (result["train"], result["pseudo_label"]):
        assert 25 < part["tokens_per_second"] / part["examples_per_second"] < 31
        assert 0 <= part["padding"] < 0.2


def test_bench_needs_no_network_for_the_default_encoder(monkeypatch):
    monkeypatch.delattr(Pretrained, "find")
    workload = Workload.make(Config(), None, "tweets", random_weights=True)
    assert (workload.spec.vocab_size, workload.spec.num_hidden_layers) == (250002, 12)
