"""Each trick of the default path computes the plain path's function."""

import dataclasses
import sys

import jax
import numpy as np
import pytest
from reference import (
    END,
    PLAIN,
    START,
    load_ours,
    make_trainer,
    our_logits,
    random_texts,
    train_all,
    write_torch_model,
)

from tempflax.config import ComputeConfig
from tempflax.model import ops
from tempflax.training.devices import Devices
from tempflax.training.trainer import Recipe

TEXTS = random_texts(50)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_torch_model(folder, "xlm-roberta")
    return load_ours(folder)


def train(model, **changes):
    """With dropout on: its masks must not depend on the path either."""
    compute = dataclasses.replace(PLAIN, **changes)
    return train_all(make_trainer(*model, TEXTS, compute, steps=8, batch_size=10, rate=1e-4))


@pytest.fixture(scope="module")
def plain(model):
    return train(model)


@pytest.mark.parametrize(
    "change",
    [
        {"pack": True},
        {"compact_embeddings": True},
        {"accumulation_steps": 3, "pack": True},
        {"steps_per_dispatch": 3},
    ],
    ids=str,
)
def test_exact_tricks_give_the_plain_result(model, plain, change):
    losses, params = train(model, **change)
    np.testing.assert_allclose(losses, plain[0], atol=1e-5)
    expected = our_logits(model[0], plain[1], TEXTS)
    np.testing.assert_allclose(our_logits(model[0], params, TEXTS), expected, atol=1e-4)


def test_bf16_products_stay_close_and_keep_fp32_weights(model, plain):
    losses, params = train(model, precision="bf16", pack=True, compact_embeddings=True)
    assert 0 < np.abs(losses - plain[0]).max() < 0.02
    assert {leaf.dtype for leaf in jax.tree.leaves(params)} == {np.dtype("f4")}
    fast = our_logits(model[0], params, TEXTS, ComputeConfig(precision="bf16"))
    np.testing.assert_allclose(fast, our_logits(model[0], plain[1], TEXTS), atol=0.08)


@pytest.mark.parametrize("in_axis", [0, 1])
def test_bf16_product_gradients(in_axis):
    # Small whole numbers are exact in bf16, so the two must agree exactly.
    rng = np.random.default_rng(0)
    x, kernel = rng.integers(-3, 4, (6, 4)), rng.integers(-3, 4, (4, 5))
    x, kernel = x.astype("f4"), (kernel.T if in_axis else kernel).astype("f4")

    def gradients(product):
        return jax.jit(jax.grad(lambda *a: (product(*a, in_axis) ** 2).sum(), (0, 1)))(x, kernel)

    np.testing.assert_equal(
        *map(jax.device_get, map(gradients, (ops.bf16_product, ops.fp32_product)))
    )


def test_words_unseen_in_training_keep_their_pretrained_vectors(model, plain):
    spec, load = model
    trainer = make_trainer(
        spec, load, TEXTS, dataclasses.replace(PLAIN, compact_embeddings=True), 8, 10, 1e-4
    )
    assert len(trainer.state["params"]["embeddings"]["words"]) < spec.vocab_size / 2
    params = train_all(trainer)[1]
    words, pretrained = params["embeddings"]["words"], load()["embeddings"]["words"]
    seen = np.isin(np.arange(spec.vocab_size), np.concatenate(TEXTS))
    np.testing.assert_equal(words[~seen], pretrained[~seen])
    assert (words[seen] != pretrained[seen]).any(axis=1).all()
    unseen = [[START, 2500, 2999, END]]
    np.testing.assert_allclose(
        our_logits(spec, params, unseen), our_logits(spec, plain[1], unseen), atol=1e-4
    )


def test_a_step_holds_the_same_examples_packed_or_not(model):
    def steps(**changes):
        trainer = make_trainer(*model, TEXTS, dataclasses.replace(PLAIN, **changes), 12, 10)
        stacks = (
            np.asarray(d.inputs.batch.indices)[: len(d.steps)]
            for d in trainer.dispatches(0, lambda step: False)
        )
        return [sorted(step[step >= 0].tolist()) for stack in stacks for step in stack]

    assert steps() == steps(pack=True) == steps(pack=True, accumulation_steps=4)
    assert [len(step) for step in steps()] == [10] * 12


def test_only_a_few_shapes_compile(model):
    trainer = make_trainer(*model, random_texts(3000), ComputeConfig(), steps=200, batch_size=32)
    train_all(trainer)
    assert len(trainer.programs.compiled) <= 3


def test_the_rate_warms_up_and_decays():
    rates = [Recipe(100, 1, 1.0, 0, warmup=0.1, cosine=True).rate(s) for s in (0, 9, 10, 55, 99)]
    assert rates == pytest.approx([0.1, 1.0, 1.0, 0.5, 0.0], abs=1e-3)
    assert {Recipe(100, 1, 1e-5, 0).rate(step) for step in range(100)} == {1e-5}


@pytest.mark.parametrize(("flags", "bf16"), [("avx2 avx512f", False), ("avx512_bf16", True)])
def test_a_cpu_uses_bf16_only_if_it_has_the_instructions(flags, bf16, monkeypatch):
    devices = Devices.available()
    if not devices.is_cpu or sys.platform != "linux":
        pytest.skip("the check reads a Linux CPU's flags")
    monkeypatch.setattr("pathlib.Path.read_text", lambda _: f"flags : {flags}")
    assert devices.uses_bf16("auto") == bf16
