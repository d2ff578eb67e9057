"""Runs tempflax and its peers in turn on the same rows, and prints medians and ratios.

python benchmarks/compare.py train --input=train.json --peers=trainer,compiled
python benchmarks/compare.py predict --model=EXPORT --input=train.json --peers=torch,onnx_int8
python benchmarks/compare.py startup --model=EXPORT --input=train.json

Set TEMPFLAX_PYTHON to run tempflax with another environment's interpreter than the peers'.
"""

import argparse
import dataclasses
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tempflax.config_loading import load_config
from tempflax.data.reader import Reader
from tempflax.data.train_batches import StepOrder
from tempflax.data.writer import write_records
from tempflax.workflow.scores import format_table
from tempflax.workflow.workload import Workload

PYTHON = os.environ.get("TEMPFLAX_PYTHON", sys.executable)
TEMPFLAX = [PYTHON, "-m", "tempflax"]
PYTHON_INTERFACE = """
import json, sys, tempflax
rows = [json.loads(line) for line in open(sys.argv[2])]
tempflax.load(sys.argv[1]).predict([r["text"] for r in rows], [r["year"] for r in rows])
"""
deadline = None  # On the monotonic clock. A side that is still running then is stopped.


def timed(command, environment=None):
    """Each side is a process of its own, so memory and start-up are its own too."""
    started = time.perf_counter()
    limit = deadline and max(1, deadline - time.monotonic())
    variables = os.environ | (environment or {})
    done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=limit)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - started, done.stdout


def peer(command, **arguments):
    script = str(Path(__file__).with_name("peers.py"))
    seconds, output = timed([sys.executable, script, command, json.dumps(arguments, default=str)])
    return json.loads(output.splitlines()[-1]) | {"seconds": seconds}


def bench(folder, flags, environment=None):
    timed([*TEMPFLAX, "bench", *flags, f"--output={folder}/bench.json"], environment)
    return json.loads((folder / "bench.json").read_text())


def training_sides(given, folder):
    settings = {"model.name": given.model, "batch_size": given.batch_size}
    work = Workload.make(load_config(settings), given.input, given.lengths, random_weights=True)
    order = StepOrder(work.examples.lengths, given.batch_size, given.steps, seed=0)
    job = {
        "batch_size": given.batch_size,
        "config": dataclasses.asdict(work.spec),
        "ids": [work.token_ids(index) for step in range(given.steps) for index in order[step]],
    }
    (folder / "job.json").write_text(json.dumps(job))
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    flags += [f"--steps={given.steps}", "--rows=0", f"--lengths={given.lengths}"]
    flags += [f"--input={given.input}"] * bool(given.input)
    return {
        "tempflax": lambda environment=None: bench(folder, flags, environment)["train"],
        "trainer": lambda: peer("train", job=folder / "job.json", compile=False),
        "compiled": lambda: peer("train", job=folder / "job.json", compile=True),
    }


def sample_file(source, count, folder):
    rows = (pair for chunk in Reader(source) for pair in zip(chunk.texts, chunk.years, strict=True))
    records = ({"text": text, "year": int(year)} for text, year in itertools.islice(rows, count))
    return folder / "rows.jsonl", write_records(folder / "rows.jsonl", records)


def prediction_sides(given, folder):
    """Whole commands, from file to file. `examples_per_second` counts start-up too."""
    path, count = sample_file(given.input, given.rows, folder)
    ours = [*TEMPFLAX, "predict", f"--model={given.model}", f"--input={path}"]
    if "onnx" in given.peers:
        print("fused for ONNX Runtime:", peer("make_onnx", model=given.model, output=folder))

    def whole(command):
        return {"examples_per_second": count / timed(command)[0]}

    def engine(name, engine):
        files = {"input": path, "output": folder / f"{name}.jsonl"}
        figures = peer("predict", model=given.model, engine=engine, **files)
        return {
            "examples_per_second": count / figures["seconds"],
            "after_loading": figures["examples_per_second"],
            "same_label": same_label(folder / "tempflax.jsonl", files["output"]),
        }

    def ours_in(precision):
        output = folder / f"{precision}.jsonl"
        figures = whole([*ours, f"--output={output}", f"--config.compute.precision={precision}"])
        return figures | {"same_label": same_label(folder / "tempflax.jsonl", output)}

    def pseudo_label():
        flags = [f"--config.model.name={given.model}", f"--input={path}", f"--rows={count}"]
        figures = bench(folder, [*flags, "--steps=0", "--weights=pretrained"])["pseudo_label"]
        return {"after_loading": figures["examples_per_second"], "padding": figures["padding"]}

    return {
        "tempflax": lambda: whole([*ours, f"--output={folder}/tempflax.jsonl"]),
        "python": lambda: whole([PYTHON, "-c", PYTHON_INTERFACE, given.model, str(path)]),
        "pseudo_label": pseudo_label,
        "bf16": lambda: ours_in("bf16"),
        "fp32": lambda: ours_in("fp32"),
        "torch": lambda: engine("torch", "torch"),
        "onnx_fp32": lambda: engine("onnx_fp32", folder / "fp32.onnx"),
        "onnx_int8": lambda: engine("onnx_int8", folder / "int8.onnx"),
    }


def same_label(*paths):
    labels = [[json.loads(line)["label"] for line in p.read_text().splitlines()] for p in paths]
    return statistics.mean(ours == theirs for ours, theirs in zip(*labels, strict=True))


def startup_sides(given, folder):
    path, _ = sample_file(given.input, 10, folder)
    ours = [*TEMPFLAX, "predict", f"--model={given.model}", f"--input={path}"]
    sides = {
        "tempflax": lambda: {"seconds": timed(ours)[0]},
        "pipeline": lambda: {"seconds": peer("pipeline", model=given.model, input=path)["seconds"]},
    }
    for side in sides.values():
        side()  # The first call fills each side's caches.
    return sides


# mode: (its sides, its default peers)
MODES = {
    "train": (training_sides, "trainer"),
    "predict": (prediction_sides, "torch"),
    "startup": (startup_sides, "pipeline"),
}


def compare(given):
    """Prints a table and returns each side's median figures."""
    make_sides, default_peers = MODES[given.mode]
    given.peers = given.peers or default_peers
    with tempfile.TemporaryDirectory() as folder:
        sides = make_sides(given, Path(folder))
        runs = {name: [] for name in ["tempflax", *given.peers.split(",")]}
        for _, name in itertools.product(range(given.repeats), runs):
            runs[name].append(sides[name]())
            print(name, json.dumps(runs[name][-1]), file=sys.stderr, flush=True)
    medians = {
        name: {key: statistics.median(run[key] for run in figures) for key in figures[0]}
        for name, figures in runs.items()
    }
    keys = dict.fromkeys(key for figures in medians.values() for key in figures)
    rows = [[k, *(f"{m[k]:.4g}" if k in m else "" for m in medians.values())] for k in keys]
    key, power = ("seconds", -1) if given.mode == "startup" else ("examples_per_second", 1)
    ratios = [
        (medians["tempflax"][key] / m[key]) ** power if key in m else 0 for m in medians.values()
    ]
    rows.append(["tempflax is as fast as", *(f"{ratio:.2f}x" if ratio else "" for ratio in ratios)])
    print(format_table([f"median of {given.repeats}", *medians], rows), flush=True)
    return medians


def parse(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--model", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--input", help="texts; for train, unset means generated ones")
    parser.add_argument("--lengths", default="tweets", help="of generated texts")
    parser.add_argument(
        "--peers",
        help="train: trainer,compiled\n"
        "predict: torch,onnx_fp32,onnx_int8; and our own python,pseudo_label,bf16,fp32",
    )
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=96)
    parser.add_argument("--rows", type=int, default=8000)
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args(arguments)


if __name__ == "__main__":
    compare(parse())
