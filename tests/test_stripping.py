"""Training on texts without their punctuation, handles and links."""

import numpy as np
import pytest
from faults import no_report  # noqa: F401
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st

import tempflax
from tempflax.config import ModelConfig
from tempflax.data.corpus import Corpus
from tempflax.data.reader import ReadOptions
from tempflax.data.stripping import Stripper, strip_text
from tempflax.errors import TempflaxError
from tempflax.workflow import phases
from tempflax.workflow.base_model import BaseModel


@pytest.mark.parametrize(
    ("text", "stripped"),
    [
        ("@MENTION I'm  so #glad!! https://example.org/a ", "I m so glad"),
        ("नमस्ते, दुनिया!", "नमस्ते दुनिया"),
        ("@friend ❤️", "@friend ❤️"),
    ],
)
def test_only_words_stay_unless_there_are_none(text, stripped):
    assert strip_text(text) == stripped


@given(st.text())
def test_stripping_twice_changes_nothing_more(text):
    assert strip_text(strip_text(text)) == strip_text(text)


def test_a_share_of_the_rows_is_stripped_in_place(tiny_bert, tmp_path):
    tokenizer = BaseModel.open(ModelConfig(name=str(tiny_bert), max_tokens=16)).tokenizer
    texts = [f"{number}, " + "a! " * (number % 20) for number in range(1000)]
    path = write_jsonl(tmp_path / "texts.jsonl", [{"text": t, "year": 2020} for t in texts])
    corpus, rows = Corpus.open(path, ReadOptions(), "ignored", tokenizer), np.arange(1, 1000, 2)
    bodies = Stripper(tokenizer, 0.3, seed=0).bodies(corpus, rows)
    whole, bare = (tokenizer.bodies(list(map(f, texts[1::2]))) for f in (str, strip_text))
    is_whole, is_bare = (
        np.array([np.array_equal(bodies[i], one[i][:16]) for i in range(500)])
        for one in (whole, bare)
    )
    assert (is_whole ^ is_bare).all() and 0.25 < is_bare.mean() < 0.35


def test_every_phase_reads_stripped_texts(tiny_config, run_copy, tmp_path, monkeypatch):
    config = tiny_config | {"data.stripped_share": 1, "student.neighbours": 0, "student.steps": 20}
    config |= {"teacher.epochs": 1, "pseudo_labels.collapse_share": 1}
    with pytest.raises(TempflaxError, match=r"data\.stripped_share was 0\.0"):
        tempflax.run(config, run_copy)
    monkeypatch.setattr("tempflax.data.stripping.strip_text", lambda text: "a")
    train, longest = phases.Phases._train, {}

    def spy(self, phase, start, examples, *rest):
        longest[phase] = examples.bodies.lengths.max()
        train(self, phase, start, examples, *rest)

    monkeypatch.setattr(phases.Phases, "_train", spy)
    tempflax.run(config, tmp_path / "new")
    assert longest == {"teacher": 1, "student": 1, "finetune": 1}
