"""The two-way table between our parameters and a Hugging Face checkpoint's tensors."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from tempflax.errors import TempflaxError
from tempflax.model.encoder import Params, kernel_in_axis
from tempflax.model.spec import ModelSpec


@dataclasses.dataclass(frozen=True)
class Weight:
    """One parameter of ours: their tensors, each of `shape`, stacked and perhaps transposed."""

    ours: str
    theirs: tuple[str, ...]
    shape: tuple[int, ...]
    transposed: bool = False

    def join(self, tensors: list[np.ndarray]) -> np.ndarray:
        stacked = np.concatenate(tensors) if len(tensors) > 1 else tensors[0]
        return np.ascontiguousarray(stacked.T if self.transposed else stacked, np.float32)

    def split(self, array: np.ndarray) -> dict[str, np.ndarray]:
        parts = np.split(array.T if self.transposed else array, len(self.theirs))
        return dict(zip(self.theirs, map(np.ascontiguousarray, parts), strict=True))


def _dense(ours: str, theirs: list[str], inputs: int, outputs: int) -> Iterator[Weight]:
    transposed = kernel_in_axis(inputs, outputs * len(theirs)) == 0
    kernels = tuple(f"{name}.weight" for name in theirs)
    yield Weight(f"{ours}/kernel", kernels, (outputs, inputs), transposed)
    yield Weight(f"{ours}/bias", tuple(f"{name}.bias" for name in theirs), (outputs,))


def _norm(ours: str, theirs: str, width: int) -> Iterator[Weight]:
    yield Weight(f"{ours}/scale", (f"{theirs}.LayerNorm.weight",), (width,))
    yield Weight(f"{ours}/bias", (f"{theirs}.LayerNorm.bias",), (width,))


def weight_table(spec: ModelSpec) -> Iterator[Weight]:
    width, inner = spec.hidden_size, spec.intermediate_size
    base = "bert" if spec.is_bert else "roberta"
    for ours, theirs, rows in [
        ("words", "word", spec.vocab_size),
        ("positions", "position", spec.max_position_embeddings),
        ("token_types", "token_type", spec.type_vocab_size),
    ]:
        name = f"{base}.embeddings.{theirs}_embeddings.weight"
        yield Weight(f"embeddings/{ours}", (name,), (rows, width))
    yield from _norm("embeddings/norm", f"{base}.embeddings", width)
    for number in range(spec.num_hidden_layers):
        ours, theirs = f"layer_{number}", f"{base}.encoder.layer.{number}"
        qkv = [f"{theirs}.attention.self.{part}" for part in ("query", "key", "value")]
        attention = f"{theirs}.attention.output"
        yield from _dense(f"{ours}/attention/qkv", qkv, width, width)
        yield from _dense(f"{ours}/attention_out", [f"{attention}.dense"], width, width)
        yield from _norm(f"{ours}/attention_norm", attention, width)
        yield from _dense(f"{ours}/mlp_in", [f"{theirs}.intermediate.dense"], width, inner)
        yield from _dense(f"{ours}/mlp_out", [f"{theirs}.output.dense"], inner, width)
        yield from _norm(f"{ours}/mlp_norm", f"{theirs}.output", width)
    pooler = "bert.pooler.dense" if spec.is_bert else "classifier.dense"
    classifier = "classifier" if spec.is_bert else "classifier.out_proj"
    yield from _dense("pooler", [pooler], width, width)
    yield from _dense("classifier", [classifier], width, spec.num_labels)


def _plain_name(name: str) -> str:
    """Checkpoints differ in their prefix, and old ones call a norm's weights gamma and beta."""
    name = name.removeprefix("roberta.").removeprefix("bert.")
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(".beta", ".bias")


def _random(weight: Weight, spec: ModelSpec, rng: np.random.Generator) -> np.ndarray:
    if len(weight.shape) == 1:
        fill = np.ones if weight.ours.endswith("/scale") else np.zeros
        return weight.join([fill(weight.shape) for _ in weight.theirs])
    drawn = weight.join([rng.standard_normal(weight.shape, np.float32) for _ in weight.theirs])
    drawn *= spec.initializer_range
    return drawn


def random_params(spec: ModelSpec, seed: int) -> Params:
    rng = np.random.default_rng(seed)
    return unflatten_dict({w.ours: _random(w, spec, rng) for w in weight_table(spec)}, sep="/")


def load_params(folder: Path, spec: ModelSpec, new_head_seed: int | None = None) -> Params:
    """Reads a folder's safetensors. With a seed, draws the classifier, and an absent pooler."""
    rng = np.random.default_rng(new_head_seed)
    params, problems = {}, []
    with contextlib.ExitStack() as stack:
        stored: dict[str, tuple[Any, str]] = {}
        for path in sorted(folder.glob("model*.safetensors")):
            try:
                file = stack.enter_context(safetensors.safe_open(path, "numpy", backend="pread"))
            except safetensors.SafetensorError as error:
                raise TempflaxError(f"{path} is damaged ({error}). Fetch it again.") from error
            stored |= {_plain_name(name): (file, name) for name in file.keys()}  # noqa: SIM118

        def read(name: str, shape: tuple[int, ...]) -> np.ndarray | None:
            if _plain_name(name) not in stored:
                problems.append(f"{name}: missing")
                return None
            file, key = stored[_plain_name(name)]
            tensor = file.get_tensor(key)
            if tensor.shape != shape:
                problems.append(f"{name}: expected shape {shape}, found {tensor.shape}")
            return tensor

        for weight in weight_table(spec):
            absent = _plain_name(weight.theirs[0]) not in stored
            module = weight.ours.split("/")[0]
            is_new = module == "classifier" or (module == "pooler" and absent)
            if new_head_seed is not None and is_new:
                params[weight.ours] = _random(weight, spec, rng)
                continue
            tensors = [read(name, weight.shape) for name in weight.theirs]
            if not problems:
                params[weight.ours] = weight.join([t for t in tensors if t is not None])
    if problems:
        raise TempflaxError(
            f"The weights in {folder} do not match its config.json:\n  " + "\n  ".join(problems)
        )
    return unflatten_dict(params, sep="/")


def to_hugging_face(params: Params, spec: ModelSpec) -> dict[str, np.ndarray]:
    ours = flatten_dict(params, sep="/")
    tensors: dict[str, np.ndarray] = {}
    for weight in weight_table(spec):
        tensors |= weight.split(np.asarray(ours[weight.ours]))
    return tensors
