"""A finished model on disk: a phase folder or an export."""

import dataclasses
from typing import Any

import numpy as np

from tempflax import FORMAT_VERSION
from tempflax.data.tokenizer import STORED_FILES, TextFormat, Tokenizer
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path, atomic_write, read_json, write_json
from tempflax.model.encoder import Params
from tempflax.model.spec import ModelSpec

CARD_FILE = "tempflax.json"
RESULTS_FILE = "results.json"
WEIGHTS = "weights"


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """Everything about a model but its weights and vocabulary."""

    phase: str
    id: str  # A hash of all that went into it.
    parent: dict[str, str]
    base_model: str
    encoder_config: dict[str, Any]
    labels: tuple[str, ...]
    text_format: TextFormat
    trained_years: tuple[int, ...]
    unseen_years: str
    calibrate: bool
    temperature: float  # Fitted on dev. Estimates always use it; predictions, if `calibrate`.
    steps: int
    examples_per_second: float
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: Any) -> "ModelCard":
        path = folder / CARD_FILE
        fields = read_json(path)
        check_format(fields, path)
        try:
            fields["text_format"] = TextFormat(**fields["text_format"])
            return cls(**fields | {key: tuple(fields[key]) for key in ("labels", "trained_years")})
        except (KeyError, TypeError) as error:
            raise TempflaxError(f"{path} is damaged: {error}.") from error

    def write(self, folder: Any) -> None:
        write_json(folder / CARD_FILE, dataclasses.asdict(self))

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.from_config(self.encoder_config, len(self.labels))

    @property
    def output_temperature(self) -> float:
        return self.temperature if self.calibrate else 1.0

    def years_as_read(self, years: np.ndarray) -> np.ndarray:
        if self.unseen_years == "literal":
            return years
        return nearest_years(years, np.array(self.trained_years))


def trained_years(years: np.ndarray) -> set[int]:
    """A few stray rows teach a model nothing about their year, so such a year does not count."""
    found, counts = np.unique(years, return_counts=True)
    return set(found[counts >= counts.mean() / 20].tolist())


def nearest_years(years: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The nearest of the sorted `known` years; the later one on a tie."""
    return known[np.searchsorted((known[:-1] + known[1:]) / 2, years, side="right")]


def check_format(fields: dict[str, Any], path: Any) -> None:
    if (found := fields.get("format_version")) != FORMAT_VERSION:
        raise TempflaxError(
            f"{path}: expected format version {FORMAT_VERSION}; found {found}. "
            "If a later tempflax wrote it, upgrade."
        )


def is_finished(folder: Any) -> bool:
    return (folder / CARD_FILE).exists()


def find_model(path: PathLike) -> Any:
    """The folder of the model that `path` means: itself, or the one that a workdir ships."""
    folder = as_path(path)
    if is_finished(folder):
        return folder
    if (folder / RESULTS_FILE).exists():
        shipped = folder / read_json(folder / RESULTS_FILE)["shipped"]
        if is_finished(shipped):
            return shipped
    found = "no finished model there" if folder.exists() else "no such folder"
    raise TempflaxError(
        f"{path}: expected a workdir, a phase folder or an export; found {found}. "
        "If a run stopped early, its command resumes it."
    )


def copy_tokenizer(source: Any, target: Any) -> None:
    for name in STORED_FILES:
        with atomic_write(target / name, "wb") as file:
            file.write((source / name).read_bytes())


def load_tokenizer(folder: Any, card: ModelCard) -> Tokenizer:
    return Tokenizer(folder, card.text_format, card.spec.vocab_size)


def load_weights(folder: Any, card: ModelCard) -> Params:
    if (folder / "model.safetensors").exists():
        from tempflax.model.weights import load_params

        return load_params(folder, card.spec)
    from tempflax.training.checkpoints import Checkpoints, DamagedCheckpoint

    try:
        with Checkpoints(folder / WEIGHTS, read_only=True) as checkpoints:
            return checkpoints.restore(card.steps)[0]
    except DamagedCheckpoint as error:
        raise TempflaxError(
            f"{error} Copy the model again, or move {folder} out of its workdir and run the "
            "same command to train it again."
        ) from error
