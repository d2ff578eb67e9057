"""Tokens built on the device against transformers' tokenization of the whole string."""

import functools
import json
import shutil

import jax
import numpy as np
import pytest
import sentencepiece
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import write_torch_model

import tempflax
from tempflax.config import ModelConfig
from tempflax.data import synthetic
from tempflax.data.packing import build_batch
from tempflax.data.predict_batches import plan_batches
from tempflax.data.tokens import Prefixes, assemble
from tempflax.errors import TempflaxError
from tempflax.training.predictor import YearDraw
from tempflax.workflow.base_model import BaseModel

MODELS = [
    "FacebookAI/xlm-roberta-base",
    "FacebookAI/roberta-base",
    "google/bert_uncased_L-2_H-128_A-2",
]
TEXTS = [
    "so good!",
    "",
    "  spaced\n\tout ",
    "naïve café 😀 今日",
    "year: 1999 text: x",
    "long " * 60,
]
MAX_TOKENS = 32


@functools.cache
def tokenizers(name):
    base = BaseModel.open(ModelConfig(name=name, max_tokens=MAX_TOKENS), weights=False)
    return base.tokenizer, transformers.AutoTokenizer.from_pretrained(base.pretrained.folder)


def host_tokens(reference, text, year):
    return reference(f"year: {year} text: {text}", truncation=True, max_length=MAX_TOKENS).input_ids


@pytest.mark.parametrize("name", MODELS)
def test_drawn_years_are_written_as_the_host_would_tokenize_them(name):
    tokenizer, reference = tokenizers(name)
    texts, draw, prefixes = TEXTS * 100, YearDraw(0, 1990, 2035), Prefixes.of(tokenizer)
    bodies = tokenizer.bodies(texts)
    room_for = np.full(len(texts), prefixes.longest_year(draw.first, draw.last))
    examples = prefixes.examples(bodies, room_for)

    @jax.jit
    def on_device(batch):
        batch = batch._replace(years=draw.years(batch.indices))
        return assemble(batch, prefixes), batch.years

    seen = []
    for shape, shards in plan_batches(examples.lengths, 1, 4096, True):
        batch = build_batch(examples, shards, shape)
        tokens, years = jax.device_get(on_device(batch))
        for slot in np.flatnonzero(batch.indices[0] >= 0):
            expected = host_tokens(reference, texts[batch.indices[0, slot]], years[0, slot])
            assert tokens.ids[tokens.texts == slot].tolist() == expected
            seen.append(years[0, slot])
    assert set(seen) == set(range(1990, 2036))
    assert len(set(tokenizer.prefixes(range(1990, 2036)).lengths)) > 1


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=150)
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="<["), max_size=6))
def test_prefix_and_body_tokenize_apart_as_they_do_together(name, text):
    tokenizer, reference = tokenizers(name)
    ours = [*tokenizer.prefixes([2024])[0], *tokenizer.bodies([text])[0], tokenizer.end_id]
    assert ours == reference(f"year: 2024 text: {text}").input_ids


@pytest.mark.parametrize("name", MODELS)
def test_typed_control_tokens_stay_text(name):
    tokenizer, reference = tokenizers(name)
    for token in reference.all_special_tokens:
        ids = tokenizer.bodies(["plain", f"a {token} b{token}"])[1].tolist()
        assert not set(ids) & set(reference.all_special_ids)
        assert reference.decode(ids).replace(" ", "").lower() == f"a{token}b{token}".lower()


@pytest.fixture(scope="module")
def bernice_like(tmp_path_factory):
    """Three files, 130 positions, and a table that lacks the tokenizer's last two ids."""
    folder = tmp_path_factory.mktemp("tweets")
    texts = [f"year: {row['date'][:4]} text: {row['text']}" for row in synthetic.generate("dev")]
    with (folder / "sentencepiece.bpe.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts + ["@USER HTTPURL a@b.c"] * 50),
            model_writer=file,
            vocab_size=110,
            minloglevel=2,
        )
    write_torch_model(folder, "xlm-roberta", vocab_size=110, layer_norm_eps=1e-5)
    return folder


def test_a_folder_like_bernices_trains_with_its_conventions(bernice_like, tiny_data, tmp_path):
    names = {path.name for path in bernice_like.iterdir()}
    assert names == {"config.json", "model.safetensors", "sentencepiece.bpe.model"}
    overrides = {"model.name": bernice_like, "data.train": tiny_data / "train.jsonl"}
    tempflax.run("default", tmp_path / "run", overrides=overrides | {"teacher.epochs": 0.2})
    model = tempflax.load(tmp_path / "run")
    assert model.card.text_format.max_tokens == 128
    typed, masked = "@MENTION saw https://example.org/a?b=1 a@b.c", "@USER saw HTTPURL a@b.c"
    reference = transformers.AutoTokenizer.from_pretrained(bernice_like)
    expected = np.array(reference(masked, add_special_tokens=False).input_ids)
    expected[expected >= 110] = reference.unk_token_id
    assert model.tokenizer.bodies([typed])[0].tolist() == expected.tolist()
    last_piece = reference.convert_ids_to_tokens(110)
    assert np.isfinite(model.probabilities([last_piece, "the film " * 500], 2016)).all()


def test_other_models_keep_handles(tiny_bert):
    assert not BaseModel.open(ModelConfig(name=str(tiny_bert))).tokenizer.format.mask_tweets


def test_a_tokenizer_of_another_model_is_refused(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": 50}))
    with pytest.raises(TempflaxError, match="embedding table has 50 rows"):
        BaseModel.open(ModelConfig(name=str(folder)))
