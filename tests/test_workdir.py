"""Nothing in a workdir is lost or mixed up."""

import dataclasses
import json
import os
import pickle
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import orbax.checkpoint as ocp
import pytest
from etils.epath import backend
from faults import SHORT, at_step, logits, no_report, terminate  # noqa: F401
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from helpers import TEMPFLAX, read_jsonl, write_jsonl, write_tiny_bert
from tensorboardX import record_writer

import tempflax
from tempflax import TempflaxError
from tempflax.config_loading import KEYS
from tempflax.errors import Interrupted
from tempflax.files import as_path
from tempflax.workflow import lock, phases
from tempflax.workflow.workdir import claim


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_finished_run_is_not_done_again(tiny_config, run_copy, tmp_path, capsys):
    """Nor do paths, or settings that change no result, count as inputs."""
    moved = {
        "model.name": shutil.copytree(tiny_config["model.name"], tmp_path / "model"),
        "data.train": shutil.copy(tiny_config["data.train"], tmp_path),
    }
    before = contents(run_copy / "finetune")
    tempflax.run(tiny_config | moved | {"checkpoint.every_steps": 3}, run_copy)
    assert capsys.readouterr().err.count("already finished") == 4
    assert contents(run_copy / "finetune") == before


def edited(config, role, folder):
    rows = read_jsonl(Path(config[f"data.{role}"]))
    rows[0]["text"] += " again"
    return {f"data.{role}": write_jsonl(folder / f"{role}.jsonl", rows)}


CHANGES = {
    "teacher.*\n  batch_size was 16, and is now 8": lambda *_: {"batch_size": 8},
    "student was.*\n  student.steps was": lambda *_: {"student.steps": 7},
    "teacher.*\n  the contents of data.train": lambda c, folder: edited(c, "train", folder),
    "labels.*\n  the contents of data.unlabeled": lambda c, folder: edited(c, "unlabeled", folder),
    "teacher.*\n  the files of model.name": lambda _, folder: {
        "model.name": write_tiny_bert(folder / "model", seed=1)
    },
}


@pytest.mark.parametrize("message", CHANGES)
def test_changed_inputs_are_named_and_nothing_is_touched(tiny_config, run_copy, tmp_path, message):
    before = contents(run_copy)
    with pytest.raises(TempflaxError, match=f"(?s){message}.*choose a new --workdir"):
        tempflax.run(tiny_config | CHANGES[message](tiny_config, tmp_path), run_copy)
    assert contents(run_copy) == before


def test_a_later_phase_is_stale_even_without_the_earlier_ones(tiny_config, run_copy):
    for phase in ("teacher", "pseudo_labels"):
        shutil.rmtree(run_copy / phase)
    with pytest.raises(TempflaxError, match=r"student was made.*\n  teacher\.epochs was"):
        tempflax.run(tiny_config | {"teacher.epochs": 1}, run_copy)


def test_a_new_student_reuses_the_teacher_and_its_labels(tiny_config, finished_run, tmp_path):
    config = tiny_config | {"student.steps": 7}
    results = tempflax.run(config, tmp_path, until="student", reuse=finished_run)
    for phase in ("teacher", "pseudo_labels"):  # The teacher's log holds timings.
        assert contents(tmp_path / phase) == contents(finished_run / phase)
    assert results["phases"]["student"]["steps"] == 7


def test_reuse_needs_a_workdir(tiny_config, tmp_path):
    with pytest.raises(TempflaxError, match="--reuse: expected a tempflax workdir"):
        tempflax.run(tiny_config, tmp_path / "run", reuse=tmp_path)


@pytest.mark.parametrize("value", [0.0, 0.5])
def test_a_later_release_may_add_a_key(tiny_config, run_copy, monkeypatch, value):
    flatten, before = phases.flatten, contents(run_copy / "teacher")
    monkeypatch.setattr(phases, "flatten", lambda config: flatten(config) | {"teacher.new": value})
    new_key = {"teacher.new": dataclasses.field(default=0.0)}
    monkeypatch.setattr("tempflax.workflow.workdir.KEYS", KEYS | new_key)
    if value:
        with pytest.raises(TempflaxError, match=r"teacher\.new was 0\.0, and is now 0\.5"):
            tempflax.run(tiny_config, run_copy)
    else:
        tempflax.run(tiny_config, run_copy)
    assert contents(run_copy / "teacher") == before


@pytest.mark.parametrize("name", ["notes.txt", ".draft.tmp", "workdir.json", "teacher/model.bin"])
def test_a_folder_of_other_files_is_left_alone(tiny_config, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(TempflaxError, match=r"not a tempflax workdir|expected format version 1"):
        tempflax.run(tiny_config, tmp_path)
    assert contents(tmp_path) == {Path(name): b"{}"}


def test_a_file_is_not_a_workdir(tiny_config):
    with pytest.raises(TempflaxError, match="Choose a new or empty folder"):
        tempflax.run(tiny_config, tiny_config["data.train"])


def test_a_workdir_in_use_is_refused(tiny_config, run_copy):
    with claim(run_copy), ThreadPoolExecutor(1) as pool:
        refusal = pool.submit(tempflax.run, tiny_config, run_copy).exception()
    assert "in use by another run" in str(refusal)
    assert tempflax.run(tiny_config, run_copy)["shipped"] == "finetune"


def test_a_moved_model_needs_no_cache_hub_or_base_model(finished_run, tiny_data, tmp_path):
    moved = shutil.copytree(finished_run / "finetune", tmp_path / "moved")
    card = json.loads((moved / "tempflax.json").read_text())
    (moved / "tempflax.json").write_text(json.dumps(card | {"base_model": "gone/for-good"}))
    empty = {name: str(tmp_path / "empty") for name in ("HOME", "HF_HOME", "TEMPFLAX_CACHE")}
    source = tiny_data / "test_2021.jsonl"
    subprocess.run(
        [*TEMPFLAX, "predict", "--model=moved", f"--input={source}", "--output=out.jsonl"],
        env=os.environ | empty | {"HF_HUB_OFFLINE": "1"},
        cwd=tmp_path,
        check=True,
    )
    expected = list(tempflax.load(finished_run).predict_records(source))
    assert read_jsonl(tmp_path / "out.jsonl") == expected


def test_a_workdir_is_read_without_pickle(tiny_config, run_copy, monkeypatch):
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("something was unpickled"))
    tempflax.run(tiny_config, run_copy)
    assert len(tempflax.load(run_copy).predict(["a text"], 2020)) == 1


def test_a_base_model_runs_no_code_of_its_own(tiny_config, tmp_path):
    own_classes = {"AutoConfig": "own.Config", "AutoTokenizer": ["own.Tokenizer", "own.Tokenizer"]}
    model = write_tiny_bert(tmp_path / "model", auto_map=own_classes)
    (model / "tokenizer_config.json").write_text(json.dumps({"auto_map": own_classes}))
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    config = tiny_config | {"model.name": model, "teacher.epochs": 0.1}
    tempflax.run(config, tmp_path / "run", until="teacher")
    tempflax.load(tmp_path / "run")
    assert not (tmp_path / "ran").exists()
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    with pytest.raises(TempflaxError, match="safetensors"):
        tempflax.run(config, tmp_path / "pickled")


class FolderAsBucket(DirFileSystem):
    def _join(self, path):
        return super()._join(os.fspath(path).removeprefix("gs://"))


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """gs://bucket, kept in a folder. Orbax and tensorboardX, with their own clients, go there."""
    (tmp_path / "bucket").mkdir()
    files = FolderAsBucket(str(tmp_path), LocalFileSystem(auto_mkdir=True))
    manager = ocp.CheckpointManager

    def local(path):
        assert str(path).startswith("gs://bucket/")
        return Path(files._join(path))

    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", lambda _: files)
    monkeypatch.setattr(ocp, "CheckpointManager", lambda path, **k: manager(local(path), **k))
    monkeypatch.setattr(record_writer, "open_file", lambda path: local(path).open("wb"))
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.1)
    return as_path("gs://bucket")


def test_a_run_in_a_bucket_resumes_is_reused_and_predicts(tiny_config, bucket, tmp_path, capsys):
    config = tiny_config | SHORT
    with at_step(15, terminate), pytest.raises(Interrupted):
        tempflax.run(config, "gs://bucket/run")
    tempflax.run(config, "gs://bucket/run")
    assert "resuming from step 15" in capsys.readouterr().err
    tempflax.run(config, "gs://bucket/copy", reuse="gs://bucket/run")
    assert capsys.readouterr().err.count("already finished") == 4
    assert logits(tmp_path / "bucket/copy") == logits(tmp_path / "bucket/run")
    assert len(tempflax.load("gs://bucket/run").predict(["a text"], 2020)) == 1
    assert not [*tmp_path.rglob(".*"), *tmp_path.rglob("checkpoints")]


def test_a_lease_refuses_a_second_run_and_is_then_released(bucket):
    with lock.exclusive(bucket), pytest.raises(TempflaxError, match="in use"):  # noqa: SIM117
        with lock.exclusive(bucket):
            pass
    assert not (bucket / lock.LOCK_FILE).exists()


def test_a_dead_runs_lease_is_taken_over(bucket):
    (bucket / lock.LOCK_FILE).write_text("a dead run")
    with lock.exclusive(bucket):
        pass
    assert not (bucket / lock.LOCK_FILE).exists()


def test_a_run_that_lost_its_lease_stops_and_leaves_it(bucket, request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # As the command line does.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    with pytest.raises(KeyboardInterrupt), lock.exclusive(bucket):
        for _ in range(500):
            (bucket / lock.LOCK_FILE).write_text("a newcomer")
            time.sleep(0.02)
    assert (bucket / lock.LOCK_FILE).exists()
