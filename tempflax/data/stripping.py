"""Training on bare words too, so that a change in how texts are cleaned does little harm."""

import dataclasses

import numpy as np
from tokenizers import Regex, normalizers

from tempflax.data.corpus import Corpus
from tempflax.data.ragged import Ragged
from tempflax.data.scan import CHUNK_ROWS
from tempflax.data.tokenizer import HANDLE, LINK, Tokenizer

# Python's \w leaves out combining marks, which would tear Hindi or Thai words apart.
_ONLY_WORDS = normalizers.Replace(Regex(r"[^\p{L}\p{M}\p{N}]+"), " ")


def strip_text(text: str) -> str:
    """Without links, handles, punctuation and symbols, unless nothing else is there."""
    words = _ONLY_WORDS.normalize_str(HANDLE.sub(" ", LINK.sub(" ", text))).strip()
    return words if any(map(str.isalnum, words)) else text


@dataclasses.dataclass(frozen=True)
class Stripper:
    tokenizer: Tokenizer
    share: float
    seed: int

    def bodies(self, corpus: Corpus, rows: np.ndarray) -> Ragged:
        """As `corpus.bodies`, with a random share of the rows stripped."""
        limit = self.tokenizer.format.max_tokens
        if not self.share:
            return corpus.bodies(rows, limit)
        is_stripped = np.random.default_rng(self.seed).random(len(rows)) < self.share
        parts, stripped = [corpus.bodies(rows[~is_stripped], limit)], rows[is_stripped]
        for start in range(0, len(stripped), CHUNK_ROWS):
            texts = corpus.texts(stripped[start : start + CHUNK_ROWS])
            parts.append(self.tokenizer.bodies([strip_text(text) for text in texts]))
        places = np.argsort(np.argsort(is_stripped, kind="stable"))
        return Ragged.concatenate(parts).take(places, limit)
