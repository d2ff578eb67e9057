"""Our encoder against PyTorch's."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import torch
import transformers
from reference import (
    PLAIN,
    load_ours,
    make_trainer,
    our_logits,
    random_texts,
    torch_logits,
    train_all,
    write_torch_model,
)
from safetensors.numpy import load_file, save_file

from tempflax.config import ModelConfig
from tempflax.data.tokens import Prefixes
from tempflax.errors import TempflaxError
from tempflax.model import ops
from tempflax.model.attention import Pairs, attend
from tempflax.model.spec import FAMILIES, ModelSpec
from tempflax.model.weights import load_params, to_hugging_face
from tempflax.training.devices import Devices
from tempflax.training.predictor import Predictor
from tempflax.workflow.base_model import BaseModel

PACKED = dataclasses.replace(PLAIN, pack=True, compact_embeddings=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_pytorch(family, tmp_path):
    model, texts = write_torch_model(tmp_path, family), random_texts(21, longest=120)
    spec, load = load_ours(tmp_path)
    expected = torch_logits(model, texts).detach().numpy()
    assert expected.std() > 0.1
    for compute in (PLAIN, PACKED):
        np.testing.assert_allclose(our_logits(spec, load(), texts, compute), expected, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_and_adam_steps_match_pytorch(family, tmp_path):
    model, texts = write_torch_model(tmp_path, family), random_texts(12)
    spec, load = load_ours(tmp_path)
    spec, steps = spec.with_dropout(0.0), 4
    compute = dataclasses.replace(PACKED, compact_embeddings=False)
    trainer = make_trainer(spec, load, texts, compute, steps, batch_size=len(texts))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for dispatch in trainer.dispatches(0, lambda step: True):
        optimizer.zero_grad()
        labels = torch.arange(len(texts)) % 3
        loss = torch.nn.functional.cross_entropy(torch_logits(model, texts), labels)
        loss.backward()
        optimizer.step()
        assert float(trainer.launch(dispatch)[0]) == pytest.approx(loss.item(), abs=1e-4)
        if dispatch.steps.start == 0:  # Adam's first moment is then a tenth of the gradient.
            moments = to_hugging_face(jax.device_get(trainer.state["adam"][0].mu), spec)
            for name, theirs in model.named_parameters():
                np.testing.assert_allclose(10 * moments[name], theirs.grad, atol=2e-5, err_msg=name)
    trained = to_hugging_face(trainer.finish(), spec)
    for name, theirs in model.named_parameters():
        if not name.endswith("key.bias"):  # Its true gradient is zero, so Adam follows rounding.
            np.testing.assert_allclose(trained[name], theirs.detach(), atol=1e-4, err_msg=name)


def test_real_xlm_roberta_matches_pytorch():
    base = BaseModel.open(ModelConfig(name="FacebookAI/xlm-roberta-base"))
    loader = transformers.AutoModelForSequenceClassification
    model = loader.from_pretrained(base.pretrained.folder, num_labels=2).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(base.pretrained.folder)
    spec = base.spec(2)
    params = load_params(base.pretrained.folder, spec, new_head_seed=0)
    head = {k: v for k, v in to_hugging_face(params, spec).items() if k.startswith("classifier")}
    model.load_state_dict({k: torch.tensor(v) for k, v in head.items()}, strict=False)

    texts, years = (
        ["what a day 😀", "Das war nicht gut.", "今日は晴れ", ""],
        [2014, 2024, 2018, 2027],
    )
    strings = [f"year: {year} text: {text}" for year, text in zip(years, texts, strict=True)]
    expected = torch_logits(model, tokenizer(strings)["input_ids"]).detach().numpy()
    predictor = Predictor(spec, params, Prefixes.of(base.tokenizer), PACKED, Devices.available())
    logits = predictor.logits(base.tokenizer.bodies(texts), np.array(years))
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_weight_table_goes_both_ways(family, tmp_path):
    write_torch_model(tmp_path, family)
    spec, load = load_ours(tmp_path)
    np.testing.assert_equal(
        to_hugging_face(load(), spec), load_file(tmp_path / "model.safetensors")
    )


def test_every_missing_or_misshapen_weight_is_listed(tmp_path):
    write_torch_model(tmp_path, "roberta")
    tensors = load_file(tmp_path / "model.safetensors")
    missing = [f"roberta.encoder.layer.{n}.attention.self.key.weight" for n in (0, 1)]
    misshapen = "roberta.encoder.layer.1.output.dense.bias"
    tensors = {name: t for name, t in tensors.items() if name not in missing}
    save_file(tensors | {misshapen: np.zeros(5, np.float32)}, tmp_path / "model.safetensors")
    with pytest.raises(TempflaxError) as error:
        load_params(tmp_path, load_ours(tmp_path)[0], new_head_seed=0)
    assert all(f"{name}: missing" in str(error.value) for name in missing)
    assert f"{misshapen}: expected shape (32,), found (5,)" in str(error.value)


def test_half_precision_checkpoints_load_as_fp32(tmp_path):
    write_torch_model(tmp_path, "bert").to(torch.bfloat16).save_pretrained(tmp_path)
    assert {leaf.dtype for leaf in jax.tree.leaves(load_ours(tmp_path)[1]())} == {np.dtype("f4")}


@pytest.mark.parametrize("change", [{"model_type": "gpt2"}, {"hidden_act": "relu"}])
def test_other_architectures_are_refused(change, tiny_bert):
    config = json.loads((tiny_bert / "config.json").read_text()) | change
    with pytest.raises(TempflaxError, match=r"--config\.model\.name"):
        ModelSpec.from_config(config, 2)


def test_a_model_that_cannot_be_fetched_names_the_flag(monkeypatch):
    def refuse(*_, **__):
        raise OSError("no route to the hub")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(TempflaxError, match=r"jhu-clsp/bernice.*no route.*--config\.model\.name"):
        BaseModel.open(ModelConfig(name="jhu-clsp/bernice"))


def test_attention_gradients_with_dropout_match_autodiff():
    rng = np.random.default_rng(0)
    query, key, value, weights = rng.standard_normal((4, 2, 3, 10, 4), np.float32)
    texts, positions = np.divmod(np.tile(np.arange(10), (2, 1)), 4)
    pairs = Pairs.of(texts, positions, rng.integers(0, 2**32, 20, np.uint32))

    def gradients(function):
        def loss(*qkv):
            return (function(0, 0.3, None, *qkv, pairs) * weights).sum()

        return jax.jit(jax.grad(loss, (0, 1, 2)))(query, key, value)

    np.testing.assert_allclose(gradients(attend), gradients(attend.fun), atol=1e-5)


def test_dropout_keeps_the_right_share_independently():
    keys = ops.fold_in(np.uint32(7), np.arange(2000))
    kept, other = (np.asarray(ops.dropout(np.ones((2000, 256)), 0.1, k)) for k in (keys, keys + 1))
    assert kept.mean() == pytest.approx(1.0, abs=0.002)
    assert (kept == 0).mean() == pytest.approx(0.1, abs=0.002)
    for a, b in [(kept[1:], kept[:-1]), (kept[:, 1:], kept[:, :-1]), (kept, other)]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01


def test_dropout_changes_the_loss_from_step_to_step(tmp_path):
    write_torch_model(tmp_path, "bert")
    spec, load = load_ours(tmp_path)
    losses, _ = train_all(make_trainer(spec, load, random_texts(8), PACKED, 3, 8, rate=0.0))
    assert np.abs(np.diff(losses)).min() > 1e-3
