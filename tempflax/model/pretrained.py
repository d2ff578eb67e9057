"""Finding a pretrained encoder, by hub name or folder."""

import dataclasses
from pathlib import Path
from typing import Any

from tempflax.cache import hash_files
from tempflax.data.tokenizer import TOKENIZER_FILES, VOCABULARY_FILES
from tempflax.errors import TempflaxError
from tempflax.files import read_json

_WEIGHT_FILES = "model*.safetensors"  # Never pytorch_model.bin: a pickle runs code.
_FIX = "Name another hub model or a local folder with --config.model.name."


@dataclasses.dataclass(frozen=True)
class Pretrained:
    name: str
    folder: Path
    config: dict[str, Any]

    @classmethod
    def find(cls, name: str, weights: bool = True) -> "Pretrained":
        folder = Path(name).expanduser()
        if not folder.is_dir():
            folder = _download(name, [_WEIGHT_FILES] if weights else [])
        for needed in ["config.json", _WEIGHT_FILES] if weights else ["config.json"]:
            if not any(folder.glob(needed)):
                raise TempflaxError(f"Expected {needed} in the model {name}; found none. {_FIX}")
        return cls(name, folder, read_json(folder / "config.json"))

    @property
    def is_bernice(self) -> bool:
        """Among XLM-RoBERTas, Bernice and the models tuned from it have 130 positions."""
        layout = self.config.get("model_type"), self.config.get("max_position_embeddings")
        return layout == ("xlm-roberta", 130)

    def fingerprint(self) -> str:
        return hash_files(self.folder, ["config.json", _WEIGHT_FILES, *TOKENIZER_FILES])


def _download(name: str, weight_files: list[str]) -> Path:
    import huggingface_hub

    patterns = ["config.json", *weight_files, *TOKENIZER_FILES]
    try:
        # A cached copy wins, so a run starts at once and a later upload cannot change it.
        cached = Path(
            huggingface_hub.snapshot_download(name, allow_patterns=patterns, local_files_only=True)
        )
        needed = [["config.json"], VOCABULARY_FILES, *([name] for name in weight_files)]
        if all(any(any(cached.glob(name)) for name in names) for names in needed):
            return cached
    except (OSError, ValueError):
        pass
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # The hub client raises its own errors and its HTTP library's.
        cause = str(error).strip().splitlines()[0]
        raise TempflaxError(
            f"The model {name} is not a folder and could not be fetched from the Hugging Face "
            f"hub ({cause}). {_FIX}"
        ) from error
