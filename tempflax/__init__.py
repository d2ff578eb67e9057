"""Keeps text classifiers accurate as language moves on.

Importing this package loads neither JAX nor any device; the functions do, when called.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tempflax.errors import TempflaxError

if TYPE_CHECKING:
    from tempflax.config_loading import ConfigLike
    from tempflax.files import PathLike
    from tempflax.workflow.classifier import Classifier

__all__ = ["TempflaxError", "evaluate", "load", "predict", "run", "suggest"]
__version__ = "0.1.0"
FORMAT_VERSION = 1  # Of workdirs, checkpoints and exports.


def run(
    config: ConfigLike,
    workdir: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    until: str | None = None,
    reuse: PathLike | None = None,
) -> dict[str, Any]:
    """Trains, or resumes, in `workdir` and returns the contents of its `results.json`.

    `config` is a preset's name, a file or a mapping. Keys are nested or dotted (`"data.train"`).
    """
    from tempflax.config_loading import load_config
    from tempflax.workflow import pipeline

    return pipeline.run(load_config(config, overrides), workdir, until, reuse)


def load(model: PathLike, *, precision: str = "auto") -> Classifier:
    """Opens a workdir (meaning the model that it ships), a phase folder or an export."""
    from tempflax.config_loading import load_config
    from tempflax.workflow.classifier import Classifier

    return Classifier(model, load_config({"compute.precision": precision}).compute)


def predict(model: PathLike, texts: list[str], dates: Any) -> list[str]:
    """Short for `load(model).predict(texts, dates)`."""
    return load(model).predict(texts, dates)


def evaluate(model: PathLike, source: Any) -> dict[str, Any]:
    """Short for `load(model).evaluate(source)`."""
    return load(model).evaluate(source)


def suggest(model: PathLike, source: Any, rows: int, labelled: Any = None) -> list[dict[str, Any]]:
    """The `rows` rows of `source` that are most worth labelling, as records with no label yet."""
    from tempflax.workflow import suggestions

    return suggestions.suggest(load(model), source, rows, labelled)
