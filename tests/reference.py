"""PyTorch models to compare with, and our own model run on plain lists of ids."""

import json

import numpy as np
import torch
import transformers

from tempflax.config import ComputeConfig
from tempflax.data.ragged import Ragged
from tempflax.data.targets import Targets
from tempflax.data.tokens import Prefixes
from tempflax.model.spec import ModelSpec
from tempflax.model.weights import load_params
from tempflax.training.devices import Devices
from tempflax.training.predictor import Predictor
from tempflax.training.trainer import Recipe, Trainer

PLAIN = ComputeConfig(precision="fp32", pack=False, compact_embeddings=False)
START, END = 3, 2


def write_torch_model(folder, family, **changes):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"intermediate_size": 48, "vocab_size": 3000, "max_position_embeddings": 130}
    config = transformers.AutoConfig.for_model(
        family, **sizes | {"num_labels": 3, "initializer_range": 0.2} | changes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    with torch.no_grad():  # Biases and norms start at 0 and 1, which would hide a mix-up.
        for parameter in (p for p in model.parameters() if p.ndim == 1):
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def load_ours(folder, num_labels=3):
    spec = ModelSpec.from_config(json.loads((folder / "config.json").read_text()), num_labels)
    return spec, lambda: load_params(folder, spec)


def torch_logits(model, texts):
    ids = [torch.tensor(text) for text in texts]
    padded = torch.nn.utils.rnn.pad_sequence(ids, True, model.config.pad_token_id)
    mask = torch.nn.utils.rnn.pad_sequence([torch.ones_like(text) for text in ids], True)
    return model(padded, attention_mask=mask).logits


def random_texts(count, longest=40, words=200):
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, longest, count)
    return [[START, *rng.integers(5, words, size).tolist(), END] for size in sizes]


def as_examples(texts):
    """With a prefix that is only the start token."""
    ids, lengths = np.full((2000, 1), START, np.int32), np.ones(2000, np.int32)
    prefixes = Prefixes(ids, lengths, np.int32(END), np.int32(128))
    bodies, years = Ragged.from_lists([text[1:-1] for text in texts]), np.full(len(texts), 2016)
    return prefixes.examples(bodies, years), prefixes


def our_logits(spec, params, texts, compute=PLAIN):
    examples, prefixes = as_examples(texts)
    predictor = Predictor(spec, params, prefixes, compute, Devices.available())
    return predictor.logits(examples.bodies, examples.years)


def make_trainer(spec, load, texts, compute, steps, batch_size, rate=1e-3):
    examples, prefixes = as_examples(texts)
    targets = Targets.hard(np.arange(len(texts)) % spec.num_labels)
    recipe = Recipe(steps, batch_size, rate, seed=0)
    return Trainer(spec, load, examples, targets, prefixes, recipe, compute, Devices.available())


def train_all(trainer):
    """Every step's loss, and the final parameters."""
    dispatches = trainer.dispatches(0, lambda step: False)
    losses = [np.asarray(trainer.launch(one))[: len(one.steps)] for one in dispatches]
    return np.concatenate(losses), trainer.finish()
