"""Every setting, with its default and its meaning. `docs/configuration.md` is made from this."""

# ruff: noqa: RUF009 (`_key` makes a dataclass field)
import dataclasses
import math
from typing import Any, Literal

Sources = tuple[Any, ...]  # Files, globs, folders, `tfds:NAME/SPLIT`; from Python, also frames.
# XLM-RoBERTa base, tuned to tell which texts are alike: smoothing pseudo-labels relies on that.
DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"


def _key(default: Any, doc: str, low: float = -math.inf, high: float = math.inf) -> Any:
    return dataclasses.field(default=default, metadata={"doc": doc, "range": (low, high)})


@dataclasses.dataclass(frozen=True)
class ModelConfig:
    name: str = _key(DEFAULT_ENCODER, "Hub name or folder of an XLM-RoBERTa, RoBERTa or BERT.")
    max_tokens: int | None = _key(
        None, "Longer texts are cut, and counted. Unset: the encoder's own limit.", 16
    )
    year_prefix: bool = _key(True, "Put `year: 2018 text:` before each text.")
    mask_tweets: bool | None = _key(
        None, "Write handles as `@USER` and links as `HTTPURL`. Unset: only for Bernice."
    )
    dropout: float | None = _key(None, "Unset: the encoder's own rates.", 0, 0.9)
    unseen_years: Literal["nearest", "literal"] = _key(
        "nearest", "Read a year that a model never trained on as the nearest that it did."
    )
    calibrate: bool = _key(True, "Scale probabilities by a temperature fitted on dev.")


@dataclasses.dataclass(frozen=True)
class DataConfig:
    train: Sources = _key((), "Labelled texts. The only required key.")
    dev: Sources = _key((), "Labelled texts for choosing and calibrating. Unset: part of train.")
    unlabeled: Sources = _key((), "Newer texts to pseudo-label. Unset: the teacher ships.")
    eval: Sources = _key((), "Sets to score, each file apart. The earliest is the base of RPD.")
    dev_fraction: float = _key(0.1, "Share of train held out as dev, up to 2,000 rows.", 0.001, 0.5)
    exclude_eval_texts: bool = _key(True, "Keep texts of dev and eval out of all training.")
    stripped_share: float = _key(
        0.0, "Share of training rows read without punctuation, symbols, handles and links.", 0, 1
    )
    text_column: str | None = _key(None, "Name or 0-based position. Unset: found by name.")
    date_column: str | None = _key(None, "Likewise.")
    label_column: str | None = _key(None, "Likewise.")
    encoding: str = _key("utf-8", "The encoding of text files.")
    date_order: Literal["day-first", "month-first", "year-first"] | None = _key(
        None, "For dates whose year depends on it."
    )
    sheet: str | None = _key(None, "The sheet of an xlsx file.")


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
    schedule: Literal["cosine", "constant"] = _key("cosine", "Adam's rate after the warm-up.")
    warmup: float = _key(0.06, "Share of each phase over which the rate rises from zero.", 0, 1)


@dataclasses.dataclass(frozen=True)
class TeacherConfig:
    epochs: float | None = _key(
        None,
        "Passes over train, or a fraction. Unset: enough to read 80,000 rows, from 2 to 20.",
        1e-6,
    )
    learning_rate: float | None = _key(
        None,
        "Adam's peak rate. Unset: 2.5e-5 for 12 layers of width 768, and in inverse proportion "
        "to layers times width for others, up to 5e-4.",
        0,
    )
    patience: int = _key(
        0, "Stop after this many epochs with no gain on dev, and keep the best. 0: never.", 0
    )


@dataclasses.dataclass(frozen=True)
class PseudoLabelsConfig:
    years: Literal["true", "random"] = _key("true", "Keep each row's own year, or draw one.")
    first_year: int | None = _key(
        None, "Earliest year drawn. Unset: the earliest in train and unlabeled.", 1000, 2999
    )
    last_year: int | None = _key(None, "Latest year drawn. Unset: likewise.", 1000, 2999)
    max_rows: int | None = _key(None, "Label a random sample of this size. Unset: all rows.", 1)
    shard_rows: int = _key(16384, "Rows per file; an interruption loses at most one file.", 1)
    collapse_share: float = _key(
        0.97,
        "Stop if one class takes more than this share of pseudo-labels, against the labelled "
        "mix. 1: never.",
        0.5,
        1,
    )


@dataclasses.dataclass(frozen=True)
class StudentConfig:
    steps: int | None = _key(
        None, "Unset: enough for two passes over the unlabelled rows, from 100 to 4,000.", 1
    )
    learning_rate: float | None = _key(None, "Unset: the teacher's.", 0)
    start: Literal["pretrained", "teacher"] = _key("teacher", "The student's first weights.")
    soft_labels: bool = _key(True, "Learn the teacher's probabilities, not only its choice.")
    neighbours: int = _key(
        16, "Smooth each pseudo-label over this many similar texts, as far as dev allows.", 0, 256
    )
    balance: bool = _key(True, "Tilt soft pseudo-labels towards classes that are rare in train.")


@dataclasses.dataclass(frozen=True)
class FinetuneConfig:
    epochs: float = _key(0.0, "The student's passes over train. 0: no fine-tune.", 0)
    learning_rate: float | None = _key(None, "Unset: the teacher's.", 0)
    patience: int = _key(0, "As `teacher.patience`.", 0)


@dataclasses.dataclass(frozen=True)
class CheckpointConfig:
    every_steps: int = _key(2000, "Save after every so many steps.", 1)
    every_minutes: float = _key(10.0, "Also save when this long has passed since a save.", 0)


@dataclasses.dataclass(frozen=True)
class ComputeConfig:
    """How the function is computed. Up to rounding, none of these changes a result."""

    precision: Literal["auto", "bf16", "fp32"] = _key(
        "auto",
        "Of the products' operands. `auto`: bf16 where the hardware has it, and int8 for large "
        "predictions on some CPUs.",
    )
    pack: bool = _key(True, "Put several texts in a row, instead of padding.")
    compact_embeddings: bool = _key(True, "Train only the embedding rows that occur.")
    accumulation_steps: int | None = _key(
        None,
        "Split each step into this many parts, to use less memory. Unset: 1, or on a CPU parts "
        "of up to 3,072 tokens.",
        1,
    )
    steps_per_dispatch: int | None = _key(
        None, "Steps per call to the device. Unset: 32, or on a CPU a few seconds' worth.", 1
    )
    shard_weights: bool = _key(False, "Split weights and Adam's state over the devices.")


@dataclasses.dataclass(frozen=True)
class Config:
    seed: int = _key(0, "Decides the head, the order, dropout and the drawn years.", 0, 2**31 - 1)
    batch_size: int = _key(32, "Examples per step, over all devices.", 1)
    ship: Literal["best", "last"] = _key("best", "Ship the phase that is best on dev, or the last.")
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    teacher: TeacherConfig = TeacherConfig()
    pseudo_labels: PseudoLabelsConfig = PseudoLabelsConfig()
    student: StudentConfig = StudentConfig()
    finetune: FinetuneConfig = FinetuneConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    compute: ComputeConfig = ComputeConfig()
