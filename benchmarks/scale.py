"""Time and memory on generated files of millions of rows, with a tiny encoder.

    python benchmarks/scale.py --folder=DIR --rows=1000000,10000000

The folder needs about 700 MB for each million rows.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tempflax.workflow.scores import format_table

TOKENIZER = "FacebookAI/xlm-roberta-base"
TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
NESTED_ROWS = 300_000
TWEET_WORDS = 20


def in_new_process(function, *arguments):
    """Keeps this process small, since a child's peak memory starts from its parent's."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def write_model(folder):
    from safetensors.numpy import save_file

    from tempflax.data.tokenizer import convert_tokenizer
    from tempflax.model.pretrained import Pretrained
    from tempflax.model.spec import ModelSpec
    from tempflax.model.weights import random_params, to_hugging_face

    real = Pretrained.find(TOKENIZER, weights=False)
    shutil.copytree(convert_tokenizer(real.folder), folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(real.config | TINY))
    spec = ModelSpec.from_config(real.config | TINY, 2)
    save_file(to_hugging_face(random_params(spec, 0), spec), folder / "model.safetensors")


def write_rows(path, count, model, words_per_text, nested=False):
    """Texts of the tokenizer's words; `nested` makes 3 KB tweet objects of them."""
    pieces = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"][:40_000]
    words = [p[1:] for p, _ in pieces if p[0] == "▁" and p[1:].isascii() and p[1:].isalpha()]
    rng = random.Random(0)
    sizes = (rng.randint(1, words_per_text - 1) for _ in range(100_000))
    phrases = [" ".join(rng.choices(words, k=size)) for size in sizes]
    profile = {f"field_{n}": {"value": "x" * 20, "count": n} for n in range(50)}
    rest = f', "user": {json.dumps(profile)}' * nested
    with path.open("w") as file:
        for row in range(count):
            text = " ".join(rng.choices(phrases, k=2))
            date = f"Tue Mar 25 08:{row % 60:02}:00 +0000 {2013 + row % 9}"
            file.write(f'{{"id": "{row}", "created_at": "{date}", "text": "{text}"{rest}}}\n')


def reading_rates(path, model):
    """Rows a second: the bare tokenizer's, before and after, and ours from file to cache."""
    import itertools

    import tokenizers

    from tempflax.config import ModelConfig
    from tempflax.data.corpus import Corpus
    from tempflax.data.reader import Reader, ReadOptions
    from tempflax.workflow.base_model import BaseModel

    ours = BaseModel.open(ModelConfig(name=str(model))).tokenizer
    bare = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    chunks = [rows.texts for rows in itertools.islice(Reader(path), 16)]

    def bare_rate():
        started = time.perf_counter()
        count = sum(len(bare.encode_batch(chunk)) for chunk in chunks)
        return count / (time.perf_counter() - started)

    before, started = bare_rate(), time.perf_counter()
    count = len(Corpus.open(str(path), ReadOptions(), "ignored", ours))
    seconds = time.perf_counter() - started
    return seconds, count / seconds, (before + bare_rate()) / 2


def tempflax(*arguments):
    """A whole command's seconds and peak resident memory."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "tempflax", *arguments]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return f"{time.perf_counter() - started:.0f}", f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def measure(folder, count, model, words):
    path, workdir = folder / f"rows_{count}.jsonl", folder / f"run_{count}"
    in_new_process(write_rows, path, count, model, words)
    yield read_and_tokenize("read and tokenize", path, model)
    run = ["run", f"--workdir={workdir}", f"--config.model.name={model}"]
    run += ["--config.data.train=synthetic:dev", f"--config.data.unlabeled={path}"]
    run += ["--config.pseudo_labels.collapse_share=1", "--config.student.steps=22000"]
    yield "pseudo-label", *tempflax(*run, "--until=pseudo_labels")
    yield "student, 22,000 steps", *tempflax(*run, "--until=student")
    output = f"--output={folder}/predictions.jsonl"
    yield "predict", *tempflax("predict", f"--model={workdir}", f"--input={path}", output)
    yield "inspect", *tempflax("inspect", f"--config.model.name={model}", f"--input={path}")


def read_and_tokenize(title, path, model):
    seconds, rate, bare = in_new_process(reading_rates, path, model)
    return title, f"{seconds:.0f}", f"{rate:,.0f} rows/s, {rate / bare:.0%} of the bare tokenizer"


def main(folder, counts, words):
    folder.mkdir()
    os.environ["TEMPFLAX_CACHE"] = str(folder / "cache")
    model, nested = folder / "model", folder / "nested.jsonl"
    in_new_process(write_model, model)
    in_new_process(write_rows, nested, NESTED_ROWS, model, TWEET_WORDS, True)
    rows = [[f"{NESTED_ROWS:,}", *read_and_tokenize("read and tokenize, nested", nested, model)]]
    for count in counts:
        for row in measure(folder, count, model, words):
            rows.append([f"{count:,}", *row])
            print(*rows[-1], file=sys.stderr, flush=True)
    print(format_table(["rows", "", "seconds", ""], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="a new folder")
    parser.add_argument("--rows", default="1000000,10000000")
    parser.add_argument("--words", type=int, default=TWEET_WORDS, help="in an average text")
    given = parser.parse_args()
    main(given.folder, [int(count) for count in given.rows.split(",")], given.words)
