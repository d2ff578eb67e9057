"""Reads `tfds:NAME/SPLIT` through tensorflow-datasets, without TensorFlow."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.proto import tf_example_pb2

from tempflax.data import longeval
from tempflax.data.columns import choose_columns
from tempflax.data.datasets import with_class_names
from tempflax.data.scan import Cells, Scan
from tempflax.data.sources import TFDS_PREFIX
from tempflax.errors import TempflaxError

_BATCH_ROWS = 2048


def identity(source: str) -> str:
    """Name, config, version and split. Nothing is downloaded to find them."""
    builder, split = _builder(source)
    return f"{builder.info.full_name}/{split}"


def read_tfds(source: str, scan: Scan) -> Iterator[Cells]:
    scan.layout.format, scan.unit = "TFDS", "position"
    builder, split = _builder(source)
    features = _leaves(builder.info.features)
    keys = list(features)
    chosen = choose_columns([key.replace("/", ".") for key in keys], scan)
    names = getattr(features[keys[chosen["label"]]], "names", None) if "label" in chosen else None
    with _explained(source):
        if not builder.is_prepared():
            config = tfds.download.DownloadConfig(
                try_download_gcs=False, manual_dir=os.environ.get(longeval.MANUAL_DIR_VARIABLE)
            )
            with contextlib.redirect_stdout(sys.stderr):  # Predictions may be going to stdout.
                builder.download_and_prepare(download_config=config, file_format="array_record")
        # Decoding every feature is far slower than taking ours from the stored message.
        stored = tfds.decode.DeserializeMethod.RAW_BYTES
        examples = builder.as_data_source(split, deserialize_method=stored)
        for start in range(0, len(examples), _BATCH_ROWS):
            places = range(start, min(start + _BATCH_ROWS, len(examples)))
            messages = map(bytes, examples.__getitems__(list(places)))
            batch = [tf_example_pb2.Example.FromString(m).features.feature for m in messages]
            picked = {role: [_value(row[keys[i]]) for row in batch] for role, i in chosen.items()}
            yield with_class_names(Cells(places, **picked), names)


def _builder(source: str) -> tuple[Any, str]:
    name, _, split = source.removeprefix(TFDS_PREFIX).rpartition("/")
    if not name or not split:
        raise TempflaxError(f"{source}: expected tfds:NAME/SPLIT, such as tfds:longeval/train.")
    gcs_utils._is_gcs_disabled = True  # The only switch for its look-ups in a public bucket.
    downloader.MAX_RETRIES = 3  # Its ten take minutes to find that there is no internet.
    with _explained(source):
        if name != longeval.Longeval.name:
            return tfds.builder(name), split
        # TFDS prepares all the splits of a config at once, so each split is also a config.
        config = split.partition("[")[0]
        if config not in longeval.SPLITS:
            raise TempflaxError(f"{source}: expected a split among {', '.join(longeval.SPLITS)}.")
        return longeval.Longeval(config=config), split


@contextlib.contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except (TempflaxError, MemoryError):
        raise
    except tfds.core.DatasetNotFoundError:
        raise TempflaxError(
            f"{source}: tensorflow-datasets knows no such dataset. Check the name, and "
            "TFDS_DATA_DIR for one that you prepared."
        ) from None
    except Exception as error:  # Builders are other people's code, and raise what they like.
        raise TempflaxError(f"{source}: tensorflow-datasets says: {str(error)[:600]}") from error


def _leaves(features: Any, prefix: str = "") -> dict[str, Any]:
    """Each feature by its stored key."""
    if not isinstance(features, tfds.features.FeaturesDict):
        return {prefix.removesuffix("/"): features}
    nested = (_leaves(feature, f"{prefix}{name}/") for name, feature in features.items())
    return {key: leaf for leaves in nested for key, leaf in leaves.items()}


def _value(feature: Any) -> Any:
    kind = feature.WhichOneof("kind")
    values = getattr(feature, kind).value if kind else []
    if len(values) != 1:
        return list(values) or None
    return values[0].decode() if kind == "bytes_list" else values[0]
