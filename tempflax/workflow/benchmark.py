"""Times the real train step and the real pseudo-labeller."""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tempflax.background import prefetch
from tempflax.config import Config
from tempflax.data.targets import Targets
from tempflax.model import ops
from tempflax.training.devices import Devices
from tempflax.training.predictor import Predictor, YearDraw
from tempflax.training.trainer import Recipe, Trainer
from tempflax.workflow.scores import format_table
from tempflax.workflow.workload import Workload


def benchmark(config: Config, workload: Workload, steps: int, rows: int) -> dict[str, Any]:
    """`steps` training steps and `rows` pseudo-labels; zero leaves that part out."""
    devices = Devices.available()
    bf16 = devices.uses_bf16(config.compute.precision)
    parts = {}
    if steps:
        parts["train"] = _time_training(config, workload, devices, steps)
    if rows:
        parts["pseudo_label"] = _time_pseudo_labelling(config, workload, devices, rows)
    product_flops = _product_rate(devices, bf16) * devices.count
    for part in parts.values():
        part["share_of_product_rate"] = part.pop("flops_per_second") / product_flops
    return {
        "model": config.model.name,
        "devices": devices.describe(),
        "jax": jax.__version__,
        "precision": devices.float_precision(config.compute.precision),
        "batch_size": config.batch_size,
        "product_tflops": product_flops / 1e12,
        **parts,
    }


def bench_recipe(config: Config, steps: int) -> Recipe:
    return Recipe(steps, config.batch_size, learning_rate=1e-5, seed=config.seed)


def bench_rows(workload: Workload, rows: int) -> np.ndarray:
    return np.resize(np.random.default_rng(0).permutation(len(workload.examples)), rows)


def _time_training(config: Config, work: Workload, devices: Devices, steps: int) -> dict[str, Any]:
    recipe = bench_recipe(config, steps)
    data = work.examples, Targets.hard(work.labels), work.prefixes
    trainer = Trainer(work.spec, work.load_params, *data, recipe, config.compute, devices)
    with trainer.explaining_memory():
        for dispatch in trainer.dispatches(0, lambda step: True):
            if dispatch.shape not in trainer.programs.compiled:  # Compiles it and runs it once.
                trainer.launch(dispatch).block_until_ready()
        tokens = cells = 0
        started = time.perf_counter()
        for dispatch in prefetch(trainer.dispatches(0, lambda step: False)):
            losses = trainer.launch(dispatch)
            if devices.is_cpu:
                losses.block_until_ready()
            tokens, cells = tokens + dispatch.tokens, cells + dispatch.cells
        losses.block_until_ready()
    seconds, examples = time.perf_counter() - started, steps * config.batch_size
    flops, padding = 3 * work.spec.forward_flops(tokens, examples), 1 - tokens / cells
    return _rates(devices, seconds, examples, tokens, padding, flops, trainer.compile_seconds)


def _time_pseudo_labelling(
    config: Config, work: Workload, devices: Devices, count: int
) -> dict[str, Any]:
    rows = bench_rows(work, count)
    bodies = work.examples.bodies.take(rows)
    predictor = Predictor(work.spec, work.load_params(), work.prefixes, config.compute, devices)
    started = time.perf_counter()
    predictor.logits_under_drawn_years(bodies, rows, YearDraw(config.seed, 2013, 2021))
    compile_seconds = predictor.programs.compile_seconds
    seconds = time.perf_counter() - started - compile_seconds
    tokens = int(work.examples.lengths[rows].sum())  # A text that is read twice counts once.
    flops, padding = work.spec.forward_flops(tokens, count), 1 - predictor.tokens / predictor.cells
    return _rates(devices, seconds, count, tokens, padding, flops, compile_seconds)


def _rates(
    devices: Devices,
    seconds: float,
    examples: int,
    tokens: int,
    padding: float,
    flops: int,
    compile_seconds: float,
) -> dict[str, Any]:
    return {
        "examples_per_second": examples / seconds,
        "tokens_per_second": tokens / seconds,
        "padding": padding,
        "compile_seconds": compile_seconds,
        "peak_gb": _peak_bytes(devices) / 1e9,
        "flops_per_second": flops / seconds,
    }


def _peak_bytes(devices: Devices) -> int:
    """The most that the device, or for a CPU the process, has held so far."""
    if not devices.is_cpu:
        return devices.first.memory_stats()["peak_bytes_in_use"]
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _product_rate(devices: Devices, bf16: bool) -> float:
    """The best FLOP/s that one device reaches on a large square product."""
    size = 2048 if devices.is_cpu else 8192
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    operand = jax.device_put(matrix.astype(jnp.bfloat16 if bf16 else np.float32), devices.first)
    product = jax.jit(ops.bf16_product if bf16 else ops.fp32_product, static_argnums=2)

    def seconds() -> float:
        started = time.perf_counter()
        product(operand, operand, 0).block_until_ready()
        return time.perf_counter() - started

    return 2 * size**3 / min(seconds() for _ in range(20))


def format_benchmark(result: dict[str, Any]) -> str:
    parts = [name for name in ("train", "pseudo_label") if name in result]
    lines = {
        "examples per second": "{examples_per_second:,.1f}",
        "real tokens per second": "{tokens_per_second:,.0f}",
        "padding": "{padding:.1%}",
        "compile seconds": "{compile_seconds:.1f}",
        "peak memory so far, GB": "{peak_gb:.2f}",
        "share of the product rate": "{share_of_product_rate:.0%}",
    }
    rows = [[title, *(form.format(**result[p]) for p in parts)] for title, form in lines.items()]
    title = (
        "{model}, batch {batch_size}, {precision}; {devices}; jax {jax}; "
        "matrix products reach {product_tflops:.2f} TFLOP/s"
    )
    return title.format(**result) + "\n" + format_table(["", *parts], rows)
