"""Tiny models and data sets, made offline."""

import itertools
import json
import re
import string
import sys

from safetensors.numpy import save_file

from tempflax.data import synthetic
from tempflax.model.spec import ModelSpec
from tempflax.model.weights import random_params, to_hugging_face

TEMPFLAX = [sys.executable, "-m", "tempflax"]
TINY_ROWS = {"train": 403, "dev": 101, "unlabeled": 301, "test_2016": 61, "test_2021": 67}


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def as_flags(settings):
    joined = {k: ",".join(map(str, v)) if isinstance(v, list) else v for k, v in settings.items()}
    return [f"--config.{key}={value}" for key, value in joined.items()]


def write_tiny_bert(folder, seed=0, **changes):
    """A random BERT whose vocabulary has the synthetic corpus's words, and years up to 2021."""
    texts = " ".join(row["text"] for row in synthetic.generate("test_2021"))
    letters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation]
    vocabulary += sorted({*re.findall(r"\w+", texts), "year", "text", *letters})
    vocabulary += [*(f"##{letter}" for letter in letters), *map(str, range(2010, 2022))]
    config = {
        "model_type": "bert",
        "vocab_size": len(vocabulary),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "max_position_embeddings": 64,
        "pad_token_id": 0,
    } | changes
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    (folder / "config.json").write_text(json.dumps(config))
    spec = ModelSpec.from_config(config, num_labels=2)
    save_file(to_hugging_face(random_params(spec, seed), spec), folder / "model.safetensors")
    return folder


def write_tiny_data(folder):
    for split, count in TINY_ROWS.items():
        write_jsonl(folder / f"{split}.jsonl", itertools.islice(synthetic.generate(split), count))
    return folder


def tiny_settings(model, data):
    return {
        "model.name": str(model),
        "data.train": str(data / "train.jsonl"),
        "data.dev": str(data / "dev.jsonl"),
        "data.unlabeled": str(data / "unlabeled.jsonl"),
        "data.eval": [str(data / "test_2016.jsonl"), str(data / "test_2021.jsonl")],
        "batch_size": 16,
        "ship": "last",
        "teacher.epochs": 12,
        "teacher.learning_rate": 3e-3,
        "pseudo_labels.years": "random",
        "pseudo_labels.shard_rows": 128,
        "student.steps": 200,
        "finetune.epochs": 2,
    }
