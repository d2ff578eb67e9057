"""Checks parity with PyTorch and runs the whole comparison on one GPU, within ten minutes.

It uses random weights and generated texts: no network, no files, no tensorflow-datasets.
`--tiny` runs the same steps with a small encoder, to prove the script on a CPU.
"""

import argparse
import concurrent.futures
import dataclasses
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import compare

from tempflax.config_loading import load_config
from tempflax.workflow.scores import format_table
from tempflax.workflow.workload import ARCHITECTURES, Workload

MODEL = "FacebookAI/xlm-roberta-base"
TINY = {"hidden_size": 96, "num_hidden_layers": 2, "intermediate_size": 192, "vocab_size": 1000}
SECONDS = 570
# XLA already records kernels as CUDA graphs. This also records the loop over steps.
WHOLE_LOOP_AS_GRAPH = {"XLA_FLAGS": "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"}


def parity(model):
    """The largest gap between our logits on the device and PyTorch's in fp32 on the CPU."""
    import numpy as np
    import torch
    import transformers

    from tempflax.model.weights import to_hugging_face
    from tempflax.training.devices import Devices
    from tempflax.training.predictor import Predictor

    work = Workload.make(load_config({"model.name": model}), None, "tweets", random_weights=True)
    params, rows = work.load_params(), np.arange(16)
    config = transformers.AutoConfig.for_model(**dataclasses.asdict(work.spec))
    theirs = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tensors = to_hugging_face(params, work.spec)
    theirs.load_state_dict({name: torch.from_numpy(array) for name, array in tensors.items()})
    with torch.no_grad():
        expected = [theirs(torch.tensor([work.token_ids(row)])).logits[0].numpy() for row in rows]
    gaps = {}
    for precision in ("fp32", "bf16"):
        compute = load_config({"compute.precision": precision}).compute
        ours = Predictor(work.spec, params, work.prefixes, compute, Devices.available())
        logits = ours.logits(work.examples.bodies.take(rows), work.examples.years[rows])
        gaps[precision] = float(np.abs(logits - expected).max())
    return gaps


def main(tiny, folder):
    compare.deadline = time.monotonic() + SECONDS
    model, steps = MODEL, 128
    if tiny:
        model, steps = str(folder), 4
        (folder / "config.json").write_text(json.dumps(ARCHITECTURES[MODEL] | TINY))
    # In a process of its own, which gives the device's memory back.
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        gaps = pool.submit(parity, model).result()
    print("largest logit gap:", gaps, flush=True)
    if gaps["fp32"] > 1e-4 or gaps["bf16"] > 0.05:
        sys.exit("The logits differ from PyTorch's by more than rounding.")

    given = compare.parse(["train", f"--model={model}", f"--steps={steps}"])
    sides = compare.training_sides(given, folder)
    large = [f"--config.model.name={model}", "--config.batch_size=512", f"--steps={steps // 2}"]
    parts = {
        "tempflax": sides["tempflax"],
        "trainer": sides["trainer"],
        "batch 512": lambda: compare.bench(folder, [*large, "--rows=0"])["train"],
        "compiled": sides["compiled"],
        "whole loop as a graph": lambda: sides["tempflax"](WHOLE_LOOP_AS_GRAPH),
    }
    figures = {}
    for name, measure in parts.items():
        try:
            figures[name] = measure()
        except (subprocess.TimeoutExpired, RuntimeError) as error:
            print(f"{name}: not measured: {error}", flush=True)
        else:
            print(name, json.dumps(figures[name]), flush=True)

    def figure(name, key="examples_per_second"):
        return figures.get(name, {}).get(key, float("nan"))

    rows = [
        ["batch 32, against the bf16 Trainer", figure("tempflax") / figure("trainer"), 3],
        ["batch 32, against torch.compile", figure("tempflax") / figure("compiled"), 2],
        ["batch 512, share of the product rate", figure("batch 512", "share_of_product_rate"), 0.4],
    ]
    print(format_table(["", "measured", "GPU target"], [[a, f"{b:.2f}", c] for a, b, c in rows]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().tiny, Path(scratch))
