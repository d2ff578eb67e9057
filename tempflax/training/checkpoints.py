"""Orbax checkpoints that record their origin and are checked when read."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from tempflax import FORMAT_VERSION
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path, is_remote
from tempflax.progress import say
from tempflax.training import cluster
from tempflax.training.memory import return_freed_memory

_KEPT = 2  # So that one damaged checkpoint costs one interval.
_CHUNK_BYTES = (
    4 << 20
)  # Small chunks reuse their buffers, which makes loading several times faster.


class DamagedCheckpoint(TempflaxError):
    pass


def _word_sum(array: Any) -> Any:
    return array.view(np.uint32).sum(dtype=np.uint32)


def _checksums(tree: Any) -> list[int]:
    """Sums of each array's bits, the same under any sharding. One at a time, to spare memory."""
    on_device = jax.jit(_word_sum)
    leaves = jax.tree.leaves(tree)
    return [int((on_device if isinstance(x, jax.Array) else _word_sum)(x)) for x in leaves]


def has_checkpoint(folder: PathLike) -> bool:
    path = as_path(folder)
    return path.exists() and any(child.name.isdigit() for child in path.iterdir())


class Checkpoints:
    """A folder of numbered checkpoints. Saves run in the background; leaving the block waits."""

    def __init__(self, folder: PathLike, read_only: bool = False) -> None:
        self._folder = as_path(folder) if is_remote(folder) else as_path(folder).resolve()
        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT,
            create=not read_only,  # Orbax's own `read_only` logs three warnings for each load.
            cleanup_tmp_directories=not read_only,
            # Otherwise, if a folder cannot be made, the save waits 20 minutes for it.
            async_options=ocp.AsyncOptions(create_directories_asynchronously=False),
        )
        handlers = {
            "arrays": ocp.PyTreeCheckpointHandler(use_compression=False),
            "about": ocp.JsonCheckpointHandler(),
        }
        self._manager = ocp.CheckpointManager(self._folder, options=options, item_handlers=handlers)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if cluster.is_lost_host(error):
            return  # A save in progress would wait for that host.
        with self._saving():
            self._manager.close()
        return_freed_memory()

    def save(self, step: int, arrays: Any, about: dict[str, Any]) -> None:
        about = about | {"format_version": FORMAT_VERSION, "checksums": _checksums(arrays)}
        chunks = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES), arrays)
        items = ocp.args.Composite(
            arrays=ocp.args.PyTreeSave(
                arrays, chunks, ocdbt_target_data_file_size=8 * _CHUNK_BYTES
            ),
            about=ocp.args.JsonSave(about),
        )
        with self._saving():
            self._manager.save(step, args=items, force=True)

    def wait(self) -> None:
        with self._saving():
            self._manager.wait_until_finished()
        return_freed_memory()

    def check(self) -> None:
        """Raises if a background save has failed."""
        with self._saving():
            self._manager.check_for_errors()

    def restore(
        self, step: int, like: Callable[[dict[str, Any]], Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """NumPy arrays and their notes. `like` turns the notes into a tree of the same form.

        Every host reads all of it, so any devices can take it, and all hosts see any damage.
        """
        with self._reading(step):
            about = self._restore(step, about=ocp.args.JsonRestore()).about
        target = like(about) if like else None
        on_host = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), target)
        with self._reading(step):
            arrays = self._restore(step, arrays=ocp.args.PyTreeRestore(target, on_host)).arrays
            if _checksums(arrays) != about["checksums"]:
                raise ValueError("its contents do not match their checksums")
        return arrays, about

    def restore_newest(
        self, like: Callable[[dict[str, Any]], Any]
    ) -> tuple[int, Any, dict[str, Any]] | None:
        """The newest checkpoint that is whole. Damaged ones are reported and set aside."""
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                return step, *self.restore(step, like)
            except DamagedCheckpoint as error:
                say(f"{error} Going back to the one before it, if any.")
            cluster.barrier(f"damaged checkpoint {step}")
            if cluster.is_lead():
                aside = self._folder / f"damaged-{step}-{uuid.uuid4().hex[:8]}"
                (self._folder / str(step)).rename(aside)
            cluster.barrier(f"checkpoint {step} set aside")
            self._manager.reload()
        return None

    def _restore(self, step: int, **items: Any) -> Any:
        return self._manager.restore(step, args=ocp.args.Composite(**items))

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except (MemoryError, PermissionError, jax.errors.JaxRuntimeError):
            raise  # Not the checkpoint's fault.
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            raise DamagedCheckpoint(
                f"The checkpoint {self._folder / str(step)} is damaged: {_cause(error)}."
            ) from error

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            with cluster.explaining_lost_hosts():
                yield
        except (OSError, ValueError, RuntimeError) as error:
            raise TempflaxError(
                f"A checkpoint could not be saved in {self._folder}: {_cause(error)}. Earlier "
                "ones are intact; free some space and run the same command again."
            ) from error


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).partition(" [source locations")[0].partition("\n")[0][:400] or repr(error)
