"""The tensorflow-datasets builder of CLEF 2023 LongEval, Task 2."""

import fnmatch
import hashlib
import itertools
import logging
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from tempflax.data import formats, reader, sources
from tempflax.data.scan import Layout, ReadOptions, Scan
from tempflax.errors import TempflaxError
from tempflax.files import as_path

MANUAL_DIR_VARIABLE = "TEMPFLAX_MANUAL_DIR"


@dataclass(frozen=True)
class Split:
    """An archive's address, and the files in it: a name pattern and, where known, a SHA-256."""

    url: str
    files: dict[str, str | None]


_DRIVE = (
    "https://drive.usercontent.google.com/download"
    "?id=1aWItzobrcw-DR4ZalMoJXDcL7yluOpGm&export=download&confirm=t"
)
SPLITS = {
    "train": Split(
        _DRIVE, {"train.json": "b97573d3fcd8c7d4023e06c16d638ff33b81d925f021da4c82ad56abe944bdcf"}
    ),
    "practice": Split(
        _DRIVE,
        {
            "*eval_2016.json": "08f676883d44d496bd24edb41405810319db17cc13c0c0731a1f5c12ce1d9322",
            "*eval_2018.json": "f2e041d2b21fb7bddd33fbac2abb61d0fb9494e43b3231dd06fc693ed64f62fe",
        },
    ),
    "test": Split(
        "https://github.com/Rababalkhalifa/LongEval2023/raw/HEAD/evaluation-gold.zip",
        {"*test*2016*.json": None, "*test*2018*.json": None, "*test*2021*.json": None},
    ),
    "unlabelled": Split(
        "http://tweetnlp.org/downloads/sample-10k-monthly-120k-yearly.jl.zip",
        {"sample-10k-monthly-120k-yearly.jl": None},
    ),
}


@dataclass(frozen=True)
class _File:
    """A file on its own or in a zip archive. TFDS cannot extract archives without TensorFlow."""

    path: Any
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    def open(self) -> IO[bytes]:
        stream = self.path.open("rb")
        return zipfile.ZipFile(stream).open(self.member) if self.member else stream


class Longeval(tfds.core.GeneratorBasedBuilder):
    """Tweets with their years and sentiment."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "Optional. Files or zip archives from https://clef-longeval-2023.github.io/data/ in "
        "the manual folder are used in place of a download."
    )
    BUILDER_CONFIGS: ClassVar[list[Any]] = [
        tfds.core.BuilderConfig(name="all", description="Every split."),
        *(tfds.core.BuilderConfig(name=name, description=f"Only {name}.") for name in SPLITS),
    ]

    def _info(self) -> Any:
        return tfds.core.DatasetInfo(
            builder=self,
            description="CLEF 2023 LongEval Task 2 (Alkhalifa et al.): tweet sentiment over time.",
            homepage="https://clef-longeval-2023.github.io/",
            features=tfds.features.FeaturesDict(
                {
                    "text": tfds.features.Text(),
                    "year": np.int32,
                    "label": tfds.features.ClassLabel(names=["negative", "positive"]),
                }
            ),
            supervised_keys=("text", "label"),
            disable_shuffling=True,  # A submission lists the rows in their published order.
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        names = [name for name in SPLITS if self.builder_config.name in (name, "all")]
        return {name: self._generate_examples(_obtain(name, dl_manager)) for name in names}

    def _generate_examples(self, files: list[_File]) -> Iterator[tuple[int, dict[str, Any]]]:
        return enumerate(itertools.chain.from_iterable(map(_examples, files)))


def _examples(file: _File) -> Iterator[dict[str, Any]]:
    # The test files' `label`, from human annotators, wins over any label taken from emoji.
    with file.open() as stream:
        options = ReadOptions(label_column="label" if b'"label"' in stream.read(2048) else None)
    labels: Any = "ignored" if str(file).endswith(".jl") else "optional"
    with file.open() as stream:
        for scan, cells in formats.read_stream(stream, Scan(Layout(str(file)), options, labels)):
            rows = reader.to_rows(cells, scan)
            for i, text in enumerate(rows.texts):
                label = rows.labels and rows.labels[i]
                yield {"text": text, "year": rows.years[i], "label": label or -1}


def _obtain(name: str, dl_manager: Any) -> list[_File]:
    """A split's files, from the manual folder if it has them all, or else downloaded."""
    split = SPLITS[name]
    advice = (
        f"Fetch {split.url} yourself, put it (or {', '.join(split.files)}) in a folder, "
        f"and set {MANUAL_DIR_VARIABLE} to that folder."
    )
    try:
        manual = sorted(_tree(as_path(dl_manager.manual_dir)), key=str)
    except AssertionError:  # How TFDS says that the folder is missing or empty.
        manual = []
    if files := _find(split, manual):
        for file in _altered(split, files):
            logging.warning("%s is not the published file; results may differ.", file)
        return files

    try:
        archive = as_path(dl_manager.download(split.url))
    except Exception as error:  # From requests, urllib or TFDS's handling of Google Drive.
        raise TempflaxError(
            f"longeval/{name}: the download failed ({str(error)[:200]}). {advice}"
        ) from None
    files = _find(split, [archive], any_ending=True)
    problem = "does not hold the expected files" if not files else ""
    if altered := files and _altered(split, files):
        problem = f"has a {altered[0].member} with the wrong checksum"
    if problem:
        archive.unlink()  # With TFDS's note on it, or the next attempt would not download.
        archive.with_name(f"{archive.name}.INFO").unlink(missing_ok=True)
        raise TempflaxError(f"longeval/{name}: the download {problem}. {advice}")
    return files


def _tree(folder: Any) -> Iterator[Any]:
    for path in folder.iterdir():
        if not sources.is_hidden(path.name):
            yield from _tree(path) if path.is_dir() else [path]


def _find(split: Split, paths: list[Any], any_ending: bool = False) -> list[_File]:
    """One file for each of the split's patterns, or none at all."""
    candidates = [_File(path) for path in paths]
    for path in paths:
        with path.open("rb") as stream:
            if (any_ending or path.suffix == ".zip") and zipfile.is_zipfile(stream):
                members = zipfile.ZipFile(stream).namelist()
                candidates += [_File(path, name) for name in members if not sources.is_hidden(name)]
    # The test texts were published twice: without labels, and later with them as "gold".
    candidates.sort(key=lambda file: "gold" not in str(file))
    found = [
        next((c for c in candidates if fnmatch.fnmatch(str(c).rpartition("/")[2], pattern)), None)
        for pattern in split.files
    ]
    return [] if None in found else list(filter(None, found))


def _altered(split: Split, files: list[_File]) -> list[_File]:
    def checksum(file: _File) -> str:
        with file.open() as stream:
            return hashlib.sha256(stream.read()).hexdigest()

    pairs = zip(files, split.files.values(), strict=True)
    return [file for file, expected in pairs if expected and checksum(file) != expected]
