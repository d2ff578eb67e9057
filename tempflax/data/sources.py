"""Resolves globs, folders and lists into single sources, and fingerprints their contents."""

import glob
import os
import re
from collections.abc import Iterator
from typing import Any

import xxhash

from tempflax.data import synthetic
from tempflax.errors import TempflaxError
from tempflax.files import as_path, is_remote

STANDARD_INPUT = "-"
TFDS_PREFIX = "tfds:"
_DATA_ENDING = re.compile(
    r"\.(csv|tsv|json|jsonl|jl|ndjson|parquet|xlsx|zip)(\.(gz|bz2|xz))?$", re.IGNORECASE
)


def is_frame(source: Any) -> bool:
    return hasattr(source, "iloc") and hasattr(source, "columns")


def is_dataset(source: Any) -> bool:
    return hasattr(source, "features") and hasattr(source, "with_format")


def is_hidden(name: str) -> bool:
    """Whether a relative path is litter: .DS_Store, __MACOSX/, _SUCCESS or Excel's ~$lock."""
    return any(part.startswith((".", "_", "~$")) for part in name.split("/"))


def is_data_file(name: str) -> bool:
    return bool(_DATA_ENDING.search(name)) and not is_hidden(name)


def expand(source: Any) -> list[Any]:
    """The single sources behind a source: paths as strings, and frames or datasets as they are."""
    if isinstance(source, list | tuple) and source:
        return [single for item in source for single in expand(item)]
    if is_frame(source) or is_dataset(source):
        return [source]
    if not isinstance(source, str | os.PathLike) or not str(source):
        raise TempflaxError(
            "Expected a file, folder, glob, tfds:NAME/SPLIT, pandas DataFrame or one split of a "
            f"Hugging Face dataset; found {type(source).__name__} {str(source)[:60]!r}."
        )
    name = str(source)
    if name == STANDARD_INPUT or name.startswith(TFDS_PREFIX):
        return [name]
    if name.startswith(synthetic.PREFIX):
        return [str(synthetic.corpus_file(name))]
    if is_remote(name) and not name.startswith("gs://"):
        raise TempflaxError(f"{name}: only local and gs:// paths are read. Download it first.")
    try:
        return [file for path in _matches(name) for file in _files(path)]
    except OSError as error:
        raise TempflaxError(f"{name}: cannot be read: {error.strerror or error}.") from None


def _matches(name: str) -> list[Any]:
    path = as_path(name)
    if path.exists():
        return [path]
    if not glob.has_magic(name):
        raise TempflaxError(f"{name}: there is no such file or folder.")
    if is_remote(name):
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        found = list(root.glob(str(path.relative_to(root))))
    else:
        found = [as_path(match) for match in glob.glob(str(path), recursive=True)]
        if "**" in name:  # The pattern has already walked the folders.
            found = [match for match in found if not match.is_dir()]
    found = [match for match in found if not match.name.startswith(("~$", "_SUCCESS"))]
    if not found:
        raise TempflaxError(f"{name}: no file matches this pattern.")
    return sorted(found, key=str)


def _files(path: Any) -> list[str]:
    if not path.is_dir():
        return [str(path)]
    if files := sorted(_walk(path)):
        return files
    raise TempflaxError(
        f"{path}: the folder has no CSV, TSV, JSON, JSON Lines, Parquet, xlsx or zip file. "
        "Name files with other endings by a glob."
    )


def _walk(folder: Any) -> Iterator[str]:
    for path in folder.iterdir():
        if path.is_dir():
            yield from () if is_hidden(path.name) else _walk(path)
        elif is_data_file(path.name):
            yield str(path)


def display_name(source: Any) -> str:
    if isinstance(source, list | tuple):
        names = [display_name(item) for item in source[:2]]
        return ", ".join(names) + (f" and {len(source) - 2} more" if len(source) > 2 else "")
    if isinstance(source, str | os.PathLike):
        return "standard input" if source == STANDARD_INPUT else str(source)
    return f"the {type(source).__name__}"


def fingerprint(source: Any) -> str:
    """A hash of the contents, whatever their path and modification time."""
    whole = xxhash.xxh3_128()
    for single in expand(source):
        part = xxhash.xxh3_128()
        for block in _contents(single):
            part.update(block)
        whole.update(part.digest())
    return whole.hexdigest()


def _contents(single: Any) -> Iterator[bytes]:
    if not isinstance(single, str):
        from tempflax.data.datasets import contents

        yield from contents(single)
        return
    if single.startswith(TFDS_PREFIX):
        from tempflax.data.tfds_sets import identity

        yield identity(single).encode()
        return
    if single == STANDARD_INPUT or not (is_remote(single) or os.path.isfile(single)):
        raise TempflaxError(
            f"{display_name(single)}: this input is read twice, which a pipe does not allow. "
            "Save it to a file first."
        )
    try:
        with as_path(single).open("rb") as file:
            yield from iter(lambda: file.read(2**20), b"")
    except OSError as error:
        raise TempflaxError(f"{single}: cannot be read: {error.strerror or error}.") from None
