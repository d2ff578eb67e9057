"""A run's folder: who may write to it, and which of its phases still hold."""

import contextlib
import errno
import json
import re
import secrets
import shutil
from collections.abc import Iterator
from typing import Any

import xxhash

from tempflax import FORMAT_VERSION, __version__
from tempflax.config_loading import KEYS
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path, atomic_write, is_remote, read_json, write_json
from tempflax.progress import say
from tempflax.training import cluster
from tempflax.training.checkpoints import has_checkpoint
from tempflax.training.loop import CHECKPOINTS
from tempflax.training.pseudo_labels import shard_files
from tempflax.workflow.lock import LOCK_FILE, exclusive
from tempflax.workflow.stored_model import CARD_FILE, check_format, is_finished

PHASES = ("teacher", "pseudo_labels", "student", "finetune")
MARKER_FILE = "workdir.json"
INPUTS_FILE = "_inputs.json"  # pandas passes over names that start with an underscore.

PhaseInputs = dict[str, dict[str, Any]]  # For each phase, all that its result depends on.


def phase_id(inputs: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(inputs, sort_keys=True).encode())


@contextlib.contextmanager
def claim(path: PathLike, marker: str = MARKER_FILE) -> Iterator[Any]:
    """Makes the folder or opens one of ours, for this run alone."""
    folder = as_path(path)
    with cluster.explaining_lost_hosts(), _explaining_full_disk(), contextlib.ExitStack() as stack:
        cluster.check_same({"tempflax's version": __version__})
        if cluster.is_lead():
            _check_is_ours(folder, marker)
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(exclusive(folder))
            if not (folder / marker).exists():
                write_json(folder / marker, {"format_version": FORMAT_VERSION})
            for stray in filter(_is_temporary, [*folder.glob(".*.tmp"), *folder.glob("*/.*.tmp")]):
                stray.unlink()
        _check_is_shared(folder)
        yield folder


def remove_tree(folder: Any) -> None:
    if folder.exists():
        folder.rmtree() if is_remote(folder) else shutil.rmtree(folder)


def check_not_stale(workdir: Any, wanted: PhaseInputs) -> None:
    for place, phase in enumerate(PHASES):
        folder = workdir / phase
        if _holds_work(folder) and (changes := _changes(folder, wanted[phase])):
            later = " ".join(name for name in PHASES[place:] if (workdir / name).exists())
            reuse = f" with --reuse={workdir}, which takes over {', '.join(PHASES[:place])}"
            raise TempflaxError(
                f"{folder} was made with other inputs:\n  " + "\n  ".join(changes) + "\n"
                f"Nothing was changed. Go back to those inputs, or choose a new --workdir"
                f"{reuse if place else ''}, or move these folders out of this one: {later}."
            )


def begin_phase(folder: Any, inputs: dict[str, Any]) -> None:
    """Work keeps the inputs that it began with, and so its id, under a release with more keys."""
    if cluster.is_lead() and not _holds_work(folder):
        folder.mkdir(exist_ok=True)
        write_json(folder / INPUTS_FILE, inputs)
    cluster.barrier(f"{folder.name} begun")


def stored_id(folder: Any) -> str:
    return phase_id(read_json(folder / INPUTS_FILE))


def reuse_phases(source: PathLike, workdir: Any, wanted: PhaseInputs) -> None:
    """Copies the phases of another workdir that this run would make in just the same way."""
    other = as_path(source)
    if not (other / MARKER_FILE).exists():
        raise TempflaxError(f"--reuse: expected a tempflax workdir; {source} is none.")
    check_format(read_json(other / MARKER_FILE), other / MARKER_FILE)
    for phase in PHASES:
        theirs, ours = other / phase, workdir / phase
        if is_finished(ours) or not (is_finished(theirs) or shard_files(theirs)):
            continue
        if changes := _changes(theirs, wanted[phase]):
            say(f"{phase}: not reused from {source} ({changes[0]})")
            break
        say(f"{phase}: reused from {source}")
        begin_phase(ours, wanted[phase])
        if cluster.is_lead():
            _copy_tree(theirs, ours)
    cluster.barrier("phases reused")


def _check_is_ours(folder: Any, marker: str) -> None:
    if (folder / marker).exists():
        check_format(read_json(folder / marker), folder / marker)
    elif folder.exists():
        for path in folder.iterdir() if folder.is_dir() else [folder]:
            if path.name not in (LOCK_FILE, "lost+found") and not _is_temporary(path):
                raise TempflaxError(
                    f"{folder} is not a tempflax workdir and holds other files, such as "
                    f"{path.name}. Choose a new or empty folder."
                )


def _check_is_shared(folder: Any) -> None:
    """The lead writes a file with a new name, and every host must see it."""
    probe = folder / f".shared.{cluster.from_lead(secrets.randbits(32)):08x}.tmp"
    if cluster.is_lead():
        probe.write_text("")
    cluster.barrier("workdir claimed")
    (is_unseen,) = cluster.any_host(not probe.exists())
    if cluster.is_lead():
        probe.unlink()
    if is_unseen:
        raise TempflaxError(
            f"Expected every host to see the same {folder}; a file that one wrote there is "
            "missing on another. Choose a --workdir on a shared file system or in a gs:// bucket."
        )


@contextlib.contextmanager
def _explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TempflaxError(
            f"The workdir or the cache could not be written ({error}). Finished work is intact; "
            "free some space and run the same command again."
        ) from error


def _copy_tree(source: Any, target: Any) -> None:
    target.mkdir(exist_ok=True)
    # The card marks a model as finished, so it goes last.
    for path in sorted(source.iterdir(), key=lambda path: path.name == CARD_FILE):
        if path.name == CHECKPOINTS or _is_temporary(path):
            continue
        if path.is_dir():
            _copy_tree(path, target / path.name)
        else:
            with path.open("rb") as theirs, atomic_write(target / path.name, "wb") as ours:
                shutil.copyfileobj(theirs, ours)


def _is_temporary(path: Any) -> bool:
    return re.fullmatch(r"\..+\.[0-9a-f]{8}\.tmp", path.name) is not None


def _holds_work(folder: Any) -> bool:
    return is_finished(folder) or has_checkpoint(folder / CHECKPOINTS) or bool(shard_files(folder))


def _changes(folder: Any, wanted: dict[str, Any]) -> list[str]:
    # A key that is missing came with a later release, and its default is the earlier behaviour.
    stored = {key: field.default for key, field in KEYS.items()} | read_json(folder / INPUTS_FILE)
    changed = [key for key in wanted if stored.get(key) != wanted[key]]
    return [
        f"{key} changed" if " " in key else f"{key} was {stored.get(key)}, and is now {wanted[key]}"
        for key in changed
    ]
