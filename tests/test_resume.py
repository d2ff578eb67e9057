"""A fault costs at most the steps since the last checkpoint, and changes no result."""

import contextlib
import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import faults
import numpy as np
import pytest
from faults import SHORT, at_step, command, logits, no_report, saved_steps, terminate  # noqa: F401

import tempflax
from tempflax import TempflaxError, cli
from tempflax.errors import Interrupted
from tempflax.training import checkpoints, loop, pseudo_labels
from tempflax.training.checkpoints import Checkpoints
from tempflax.training.log import read_log
from tempflax.training.trainer import Trainer


@pytest.fixture(scope="module")
def config(tiny_config):
    """At this rate dev stops improving at once, so the teacher stops early, past its best."""
    stalling = {"teacher.epochs": 9, "teacher.patience": 2, "teacher.learning_rate": 1e-6}
    return tiny_config | SHORT | stalling


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    results = tempflax.run(config, workdir)
    assert results["phases"]["teacher"]["steps"] + 22 == read_log(workdir / "teacher")[-1]["step"]
    return workdir


@pytest.fixture(scope="module")
def stopped_once(config, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("stopped")
    with at_step(15, terminate), pytest.raises(Interrupted, match="saved at step 15"):
        tempflax.run(config, workdir)
    return workdir


@pytest.fixture
def stopped(stopped_once, tmp_path):
    """A run in its teacher's second epoch, with checkpoints at steps 10 and 15."""
    return shutil.copytree(stopped_once, tmp_path / "run")


def assert_teacher_resumes(config, workdir, unbroken):
    tempflax.run(config, workdir, until="teacher")
    assert logits(workdir).items() <= logits(unbroken).items()


def test_sigkill_in_every_phase_changes_nothing(config, unbroken, tmp_path):
    rng, workdir = random.Random(0), tmp_path / "run"
    moments = [
        "teacher/checkpoints/20*",  # A save has begun, after the best epoch.
        "teacher/tempflax.json",  # Between phases.
        "pseudo_labels/part-000000.parquet",
        "student/weights/*",
        "finetune/checkpoints/5*",
    ]
    for moment in moments:
        jobs = json.dumps([faults.job(config, workdir)])
        with subprocess.Popen([sys.executable, faults.__file__, jobs]) as process:
            while process.poll() is None and not _appeared(workdir, moment):
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    tempflax.run(config, workdir)  # The dead runs' lock is not in the way.
    assert logits(workdir) == logits(unbroken)
    for phase in ("teacher", "student", "finetune"):
        steps = [[r["step"] for r in read_log(run / phase)] for run in (workdir, unbroken)]
        assert steps[0] == steps[1]
    assert not [*workdir.rglob("*tmp*"), *workdir.glob("*/checkpoints")]


def _appeared(workdir, pattern):
    with contextlib.suppress(FileNotFoundError):  # The run renames and deletes as we look.
        return any(workdir.glob(pattern))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_asks_for_a_retry(config, unbroken, tmp_path, capsys, number):
    config = config | {"checkpoint.every_steps": 1000}
    handler = signal.getsignal(number)
    with at_step(22, lambda _: signal.raise_signal(number)):
        assert cli.dispatch(command(config, tmp_path)) == 75
    assert "saved at step 22. The same command resumes." in capsys.readouterr().err
    assert saved_steps(tmp_path / "teacher") == [22]
    assert signal.getsignal(number) == handler
    assert_teacher_resumes(config, tmp_path, unbroken)
    assert "resuming from step 22" in capsys.readouterr().err


def test_a_signal_after_the_last_step_waits_for_the_model(config, stopped):
    finish = Trainer.finish

    def signalled(*arguments):
        terminate()
        return finish(*arguments)

    with mock.patch.object(Trainer, "finish", signalled), pytest.raises(Interrupted):
        tempflax.run(config, stopped)
    assert tempflax.load(stopped / "teacher").card.phase == "teacher"
    assert not (stopped / "pseudo_labels").exists()


def test_pseudo_labelling_resumes_from_its_finished_shards(config, unbroken, tmp_path):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    shards = pseudo_labels.shard_files(workdir / "pseudo_labels")
    kept = [path.stat().st_ino for path in shards[:2]]
    shards[2].write_bytes(shards[2].read_bytes()[:-9])
    with pytest.raises(TempflaxError, match=r"part-000002\.parquet is damaged.*Delete it"):
        tempflax.run(config, workdir)
    for path in shards[2:]:
        path.unlink()
    tempflax.run(config, workdir)
    assert [path.stat().st_ino for path in shards[:2]] == kept
    for path in shards:
        assert path.read_bytes() == (unbroken / "pseudo_labels" / path.name).read_bytes()


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"checkpoint.every_steps": 8}, [8, 16]),
        ({"checkpoint.every_steps": 1000, "checkpoint.every_minutes": 0}, [11, 22]),
        ({"checkpoint.every_steps": 1000}, []),
    ],
)
def test_saves_come_by_steps_and_by_time(config, tmp_path, policy, expected):
    with mock.patch.object(loop, "_save") as save:
        tempflax.run(config | policy, tmp_path, until="teacher")
    assert [call.args[0] for call in save.call_args_list][:2] == expected


def test_old_checkpoints_are_pruned(stopped_once, unbroken):
    assert saved_steps(stopped_once / "teacher") == [10, 15]
    assert not list(unbroken.glob("*/checkpoints"))


@contextlib.contextmanager
def files_limited_to(size):
    """Longer writes fail, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("size", "message"),
    [(30_000, "A checkpoint could not be saved"), (100, "could not be written")],
)
def test_a_full_disk_is_an_error_and_loses_nothing(
    config, stopped, unbroken, capsys, size, message
):
    with pytest.raises(TempflaxError, match=f"{message}.*free some space"), files_limited_to(size):
        tempflax.run(config, stopped)
    assert_teacher_resumes(config, stopped, unbroken)
    assert "resuming from step 15" in capsys.readouterr().err.rpartition("up to")[2]


def test_a_save_returns_before_it_is_written_and_its_failure_is_raised_later(tmp_path):
    arrays = {"x": np.arange(50_000, dtype=np.float32)}
    with Checkpoints(tmp_path) as store:
        store.save(1, arrays, {})
    returned = False
    failing = pytest.raises(TempflaxError, match="could not be saved")
    with failing, files_limited_to(30_000), Checkpoints(tmp_path) as store:
        store.save(2, arrays, {})
        returned = True
    assert returned
    with Checkpoints(tmp_path) as store:
        step, restored, _ = store.restore_newest(lambda _: arrays)
    assert step == 1 and np.array_equal(restored["x"], arrays["x"])


def largest_file(folder):
    return max(folder.rglob("*"), key=lambda path: path.is_file() and path.stat().st_size)


def flip_bits(folder):
    path = largest_file(folder)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "one bit": flip_bits,
    "cut short": lambda folder: largest_file(folder).write_bytes(b"\0" * 9),
    "no arrays": lambda folder: shutil.rmtree(folder / "arrays"),
    "notes": lambda folder: (folder / "about/metadata").write_text("{"),
    "every file": lambda folder: [p.write_text("?") for p in folder.rglob("*") if p.is_file()],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_reported_and_the_one_before_is_used(
    config, stopped, unbroken, capsys, damage
):
    DAMAGE[damage](stopped / "teacher/checkpoints/15")
    assert_teacher_resumes(config, stopped, unbroken)
    said = capsys.readouterr().err
    assert "checkpoints/15 is damaged" in said and "resuming from step 10" in said


def test_damaged_weights_are_never_used(unbroken, tmp_path):
    model = shutil.copytree(unbroken / "teacher", tmp_path / "model")
    flip_bits(model / "weights")
    with pytest.raises(TempflaxError, match=r"is damaged.*Copy the model again"):
        tempflax.load(model)
    shutil.rmtree(model / "weights")
    with pytest.raises(TempflaxError, match="is damaged"):
        tempflax.load(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"id": "other"}, "from another run"), ({"parameters": 1}, "compute.compact_embeddings")],
)
def test_a_checkpoint_that_does_not_fit_is_refused_and_kept(config, stopped, change, message):
    notes = stopped / "teacher/checkpoints/15/about/metadata"
    notes.write_text(json.dumps(json.loads(notes.read_text()) | change))
    with pytest.raises(TempflaxError, match=message):
        tempflax.run(config, stopped)
    assert saved_steps(stopped / "teacher") == [10, 15]


def test_an_unfinished_phase_is_stale_too(config, stopped):
    with pytest.raises(TempflaxError, match="seed was 0, and is now 1"):
        tempflax.run(config | {"seed": 1}, stopped)
    assert checkpoints.has_checkpoint(stopped / "teacher/checkpoints")
