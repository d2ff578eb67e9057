"""Files that appear whole or not at all, on a local disk or in a bucket."""

import contextlib
import json
import os
import pathlib
import uuid
from collections.abc import Iterator
from typing import IO, Any

from tempflax.errors import TempflaxError

PathLike = str | os.PathLike[str]


def is_remote(path: PathLike) -> bool:
    return "://" in str(path)


def as_path(path: PathLike) -> Any:
    """An etils path for a bucket, else pathlib's: the same methods without the import time."""
    if is_remote(path):
        import fsspec.config
        from etils import epath

        # Other hosts and TensorStore write there too, so a cached listing is stale at once.
        fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
        return epath.Path(path)
    return pathlib.Path(path).expanduser()


@contextlib.contextmanager
def atomic_write(path: PathLike, mode: str = "w") -> Iterator[IO[Any]]:
    """Opens a temporary file that takes the place of `path` once the block has succeeded."""
    target = as_path(path)
    temporary = target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with temporary.open(mode, encoding=None if "b" in mode else "utf-8") as file:
            yield file
            if not is_remote(path):  # A bucket commits on close.
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise


def write_json(path: PathLike, obj: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(obj, indent=2, ensure_ascii=False) + "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(as_path(path).read_bytes())
    except ValueError as error:
        raise TempflaxError(f"{path}: expected JSON, but it is damaged: {error}.") from None
