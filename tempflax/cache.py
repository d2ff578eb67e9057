"""The per-user cache of things that can be made again: tokens, tokenizers, compiled programs."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import platformdirs
import xxhash


def cache_folder(kind: str) -> Path:
    root = Path(os.environ.get("TEMPFLAX_CACHE") or platformdirs.user_cache_dir("tempflax"))
    root.mkdir(parents=True, exist_ok=True)
    folder = root.absolute() / kind
    folder.mkdir(mode=0o700, exist_ok=True)  # It holds users' texts.
    return folder


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for this key. It is built once and appears whole."""
    folder = cache_folder(kind) / xxhash.xxh3_128_hexdigest(json.dumps(key).encode())
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(shutil.rmtree, partial, ignore_errors=True)
                build(partial)
                partial.rename(folder)
    return folder


def hash_files(folder: Path, patterns: Iterable[str]) -> str:
    digest = xxhash.xxh3_128()
    for path in sorted({path for pattern in patterns for path in folder.glob(pattern)}):
        digest.update(path.name.encode())
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
