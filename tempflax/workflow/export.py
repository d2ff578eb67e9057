"""A trained model as a standard Hugging Face folder, which tempflax also loads."""

import dataclasses
import re
import shutil
import tempfile
from pathlib import Path, PurePath
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import save_file

from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path, is_remote, read_json, write_json
from tempflax.model.weights import to_hugging_face
from tempflax.workflow import stored_model
from tempflax.workflow.export_readme import readme
from tempflax.workflow.stored_model import ModelCard

_ARCHITECTURES = {"bert": "Bert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
# Settings that name code to run, or files on this machine.
_NOT_PORTABLE = re.compile(r"auto_map|custom_pipelines|is_local|local_files_only|.*(_path|_file)")


def export(model: PathLike, output: PathLike) -> Path:
    source = stored_model.find_model(model)
    target = _free_folder(output)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".tmp", ".export.", target.parent) as staging:
        # The temporary folder is private to its owner; one made inside it has the usual rights.
        (folder := Path(staging) / "model").mkdir()
        _write(source, folder)
        folder.rename(target)  # This fails if files have appeared there meanwhile.
    return target


def _free_folder(output: PathLike) -> Path:
    if is_remote(output):
        raise TempflaxError(f"{output}: expected a local folder. Export to one, then upload it.")
    target = as_path(output).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        found = "one that holds files" if target.is_dir() else "a file"
        raise TempflaxError(
            f"{output}: expected a new or empty folder; found {found}. Choose another --output."
        )
    return target


def _write(source: Any, folder: Path) -> None:
    card = ModelCard.read(source)
    config = _config(card)
    write_json(folder / "config.json", config)

    # Other libraries know no temperature, so it is folded into the last layer.
    params = dict(stored_model.load_weights(source, card))
    params["classifier"] = {
        name: array / card.output_temperature for name, array in params["classifier"].items()
    }
    weights = folder / "model.safetensors"
    try:
        save_file(to_hugging_face(params, card.spec), weights, {"format": "pt"})
    except SafetensorError as error:
        raise TempflaxError(f"The weights could not be written: {error}.") from error
    shutil.copymode(folder / "config.json", weights)  # safetensors makes its files private.

    stored_model.copy_tokenizer(source, folder)
    settings = read_json(folder / "tokenizer_config.json")
    settings = {key: value for key, value in settings.items() if not _NOT_PORTABLE.fullmatch(key)}
    settings["model_max_length"] = card.text_format.max_tokens
    write_json(folder / "tokenizer_config.json", settings)

    is_on_hub = bool(_HUB_NAME.fullmatch(card.base_model)) and not Path(card.base_model).is_dir()
    card = dataclasses.replace(
        card,
        base_model=card.base_model if is_on_hub else PurePath(card.base_model).name,
        encoder_config=config,
        temperature=card.temperature / card.output_temperature,
    )
    card.write(folder)
    (folder / "README.md").write_text(readme(card, _scores(source), is_on_hub), "utf-8")


def _config(card: ModelCard) -> dict[str, Any]:
    """Built from what the encoder uses, so that nothing else of the base model's comes along."""
    sizes = dataclasses.asdict(card.spec)
    del sizes["num_labels"]
    return {
        "architectures": [f"{_ARCHITECTURES[card.spec.model_type]}ForSequenceClassification"],
        **sizes,
        "hidden_act": "gelu",
        "problem_type": "single_label_classification",
        "id2label": dict(enumerate(card.labels)),
        "label2id": {label: place for place, label in enumerate(card.labels)},
    }


def _scores(source: Any) -> dict[str, Any]:
    """A phase's entry in the results of its workdir, if it lies in one."""
    folder = source if is_remote(source) else source.resolve()
    results = folder.parent / stored_model.RESULTS_FILE
    return read_json(results)["phases"].get(folder.name, {}) if results.exists() else {}
