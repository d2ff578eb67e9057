"""Text to token ids, in two parts: a body that is the same in every year, and a year prefix."""

import dataclasses
import functools
import importlib.metadata
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers

from tempflax.cache import cached, hash_files
from tempflax.data.ragged import Ragged
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path, read_json, write_json

STORED_FILES = ["tokenizer.json", "tokenizer_config.json"]  # All that a converted one needs.
VOCABULARY_FILES = ["tokenizer.json", "sentencepiece.bpe.model", "vocab.json", "vocab.txt"]
_OTHER_FILES = ["special_tokens_map.json", "added_tokens.json", "merges.txt"]
TOKENIZER_FILES = sorted({*STORED_FILES, *VOCABULARY_FILES, *_OTHER_FILES})
PREFIX = "year: {year} text:"

HANDLE = re.compile(r"(?<![\w@])@\w+")
LINK = re.compile(r"(?:https?://|\bwww\.)\S+", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class TextFormat:
    """How a model reads its texts. It is stored with the model."""

    max_tokens: int
    year_prefix: bool = True
    mask_tweets: bool = False  # Bernice's convention: @USER and HTTPURL.

    def clean(self, text: str) -> str:
        return HANDLE.sub("@USER", LINK.sub("HTTPURL", text)) if self.mask_tweets else text


def convert_tokenizer(folder: Path) -> Path:
    """A folder of `STORED_FILES` for a pretrained model, whichever files it came with.

    Cached, because importing and running transformers' loader takes seconds.
    """

    def convert(target: Path) -> None:
        import transformers

        if not any((folder / name).exists() for name in VOCABULARY_FILES):
            raise TempflaxError(f"Expected one of {', '.join(VOCABULARY_FILES)} in {folder}.")
        loaded = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        loaded.save_pretrained(target)
        settings = read_json(target / "tokenizer_config.json")
        settings |= {
            f"{role}_token": str(getattr(loaded, f"{role}_token")) for role in ("cls", "sep", "unk")
        }
        write_json(target / "tokenizer_config.json", settings)

    version = importlib.metadata.version("transformers")
    key = [hash_files(folder, ["config.json", *TOKENIZER_FILES]), version]
    return cached("tokenizers", key, convert)


class Tokenizer:
    """`prefix(year) + body(text) + [end_id]` is the tokenization of the whole prefixed string."""

    def __init__(self, folder: PathLike, text_format: TextFormat, vocab_size: int) -> None:
        self.folder, self.format, self.vocab_size = as_path(folder), text_format, vocab_size
        settings = read_json(self.folder / "tokenizer_config.json")
        self.start_id, self.end_id, self._unknown_id = (
            self._id(settings[f"{role}_token"]) for role in ("cls", "sep", "unk")
        )
        self._unknown = settings["unk_token"]
        added = self._backend.get_added_tokens_decoder()
        self._controls = {id_: token.content for id_, token in added.items() if token.special}
        # Bernice's table lacks the two ids that XLM-R's tokenizer adds. More is a wrong pairing.
        if (size := self._backend.get_vocab_size(with_added_tokens=False)) > vocab_size + 2:
            raise TempflaxError(
                f"The model's tokenizer has {size:,} tokens but its embedding table has "
                f"{vocab_size:,} rows. Check the files behind --config.model.name."
            )

    @functools.cached_property
    def _backend(self) -> tokenizers.Tokenizer:
        backend = tokenizers.Tokenizer.from_buffer((self.folder / "tokenizer.json").read_bytes())
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = True
        return backend

    def unload(self) -> None:
        """Frees the vocabulary, 300 MB for XLM-R, until it is next needed."""
        del self._backend

    @functools.cached_property
    def fingerprint(self) -> list[object]:
        """All that a body's tokens depend on."""
        files = hash_files(Path(self.folder), STORED_FILES)
        return [files, self.vocab_size, self.format.year_prefix, self.format.mask_tweets]

    def prefixes(self, years: Sequence[int]) -> Ragged:
        template = PREFIX if self.format.year_prefix else ""
        encodings = self._backend.encode_batch_fast(
            [template.format(year=year) for year in years], add_special_tokens=False
        )
        return Ragged.from_lists([[self.start_id, *encoding.ids] for encoding in encodings])

    def bodies(self, texts: Sequence[str]) -> Ragged:
        space = " " if self.format.year_prefix else ""  # It belongs to the body's first token.
        texts = [space + self.format.clean(text) for text in texts]
        ids = [e.ids for e in self._backend.encode_batch_fast(texts, add_special_tokens=False)]
        bodies = Ragged.from_lists(ids)
        if suspects := self._rows_with_typed_controls(bodies, texts):
            for row in suspects:
                ids[row] = self._spell_out_controls(texts[row])
            bodies = Ragged.from_lists(ids)
        bodies.values[bodies.values >= self.vocab_size] = self._unknown_id
        return bodies

    def _id(self, token: str) -> int:
        if (id_ := self._backend.token_to_id(token)) is None:
            raise TempflaxError(f"The tokenizer in {self.folder} lacks its own token {token}.")
        return id_

    def _rows_with_typed_controls(self, bodies: Ragged, texts: Sequence[str]) -> set[int]:
        """SentencePiece vocabularies hold `</s>` as a piece, so no option keeps it out."""
        controls = [id_ for id_ in self._controls if id_ != self._unknown_id]
        places = np.flatnonzero(np.isin(bodies.values, controls))
        rows = set((np.searchsorted(bodies.offsets, places, side="right") - 1).tolist())
        return rows | {row for row, text in enumerate(texts) if self._unknown in text}

    def _spell_out_controls(self, text: str) -> list[int]:
        encoding = self._backend.encode(text, add_special_tokens=False)
        ids = []
        for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            truly_unknown = id_ == self._unknown_id and self._unknown not in text[start:end]
            if id_ not in self._controls or truly_unknown:
                ids.append(id_)
                continue
            letters = map(self._backend.token_to_id, self._controls[id_])
            ids += [self._unknown_id if letter is None else letter for letter in letters]
        return ids
