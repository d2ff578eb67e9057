"""int8 prediction stays close to fp32, and is used only where it helps."""

import sys

import jax
import numpy as np
import pytest
from reference import as_examples, load_ours, our_logits, random_texts, write_torch_model

from tempflax.config import ComputeConfig
from tempflax.model import int8
from tempflax.training import predictor
from tempflax.training.devices import Devices
from tempflax.training.predictor import Predictor, YearDraw

TEXTS = random_texts(400)


def relative_error(x, kernel):
    exact = x @ kernel.T
    rounded = jax.jit(lambda x, kernel: int8.product(x, int8.quantise(kernel)))(x, kernel)
    return np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1)


@pytest.mark.parametrize("width", [48, 100, 768])
def test_each_row_of_a_product_is_close_whatever_its_size(width):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((2, 200, width), np.float32)
    sizes = np.logspace(-6, 6, len(x), dtype=np.float32)[:, None]
    assert relative_error(x * sizes, kernel).max() < 0.02


def test_a_huge_feature_does_not_drown_the_others():
    x, kernel = np.random.default_rng(0).standard_normal((2, 200, 768), np.float32)
    x[:, 5], kernel[:, 5] = 60, 0  # Rounded as it is, this gives an error of 0.14.
    assert relative_error(x, kernel).mean() < 0.05


def test_zeros_stay_zeros():
    zeros = np.zeros((3, 64), np.float32)
    np.testing.assert_array_equal(int8.product(zeros, int8.quantise(zeros)), 0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_torch_model(folder, "xlm-roberta")
    spec, load = load_ours(folder)
    return spec, load()


@pytest.fixture
def int8_at_any_size(monkeypatch):
    monkeypatch.setattr(Devices, "uses_int8", lambda _, precision: precision == "auto")
    monkeypatch.setattr(Devices, "uses_bf16", lambda _, precision: precision != "fp32")
    monkeypatch.setattr(predictor, "_NARROWEST_INT8_ENCODER", 0)
    monkeypatch.setattr(predictor, "_FEWEST_INT8_TOKENS", 0)


@pytest.mark.usefixtures("int8_at_any_size")
def test_logits_stay_close_and_the_closest_calls_are_those_of_bf16(model):
    rounded, bf16 = (our_logits(*model, TEXTS, ComputeConfig(p)) for p in ("auto", "bf16"))
    plain = our_logits(*model, TEXTS)
    assert 0.003 < np.abs(rounded - plain).mean() < 0.03
    is_rechecked = np.abs(rounded - bf16).max(-1) < 0.002
    leads = np.ptp(np.sort(bf16)[:, -2:], axis=-1)
    assert is_rechecked[leads.argsort()[:4]].all()
    assert is_rechecked.mean() < 0.1
    assert (rounded.argmax(-1) == plain.argmax(-1)).mean() >= 0.995


@pytest.mark.usefixtures("int8_at_any_size")
def test_a_rechecked_text_keeps_its_drawn_year(model, monkeypatch):
    monkeypatch.setattr(predictor, "_RECHECKED_SHARE", 1)
    examples, prefixes = as_examples(TEXTS[:50])
    prefixes = prefixes._replace(ids=np.arange(5, 2005, dtype=np.int32)[:, None])

    def draw(precision):
        teacher = Predictor(*model, prefixes, ComputeConfig(precision), Devices.available())
        rows = np.arange(1000, 1050)
        return teacher.logits_under_drawn_years(examples.bodies, rows, YearDraw(0, 2013, 2021))

    (logits, years), (expected_logits, expected_years) = draw("auto"), draw("bf16")
    np.testing.assert_array_equal(years, expected_years)
    np.testing.assert_allclose(logits, expected_logits, atol=0.02)


@pytest.mark.usefixtures("int8_at_any_size")
@pytest.mark.parametrize("limit", ["_NARROWEST_INT8_ENCODER", "_FEWEST_INT8_TOKENS"])
def test_small_jobs_stay_in_bf16(model, monkeypatch, limit):
    monkeypatch.setattr(predictor, limit, 10**6)
    np.testing.assert_array_equal(
        *(our_logits(*model, TEXTS, ComputeConfig(p)) for p in ("auto", "bf16"))
    )


@pytest.mark.parametrize(
    ("precision", "flags", "version", "expected"),
    [
        ("auto", "avx512_bf16", (0, 12, 2), True),
        ("bf16", "avx512_bf16", (0, 12, 2), False),
        ("fp32", "avx512_bf16", (0, 12, 2), False),
        ("auto", "avx512_bf16", (0, 10, 2), False),
        ("auto", "avx512_bf16 amx_bf16", (0, 12, 2), False),
        ("auto", "avx2", (0, 12, 2), False),
    ],
)
def test_int8_is_chosen_only_where_it_wins(precision, flags, version, expected, monkeypatch):
    devices = Devices.available()
    if not devices.is_cpu or sys.platform != "linux":
        pytest.skip("the check reads a Linux CPU's flags")
    monkeypatch.setattr("pathlib.Path.read_text", lambda _: f"flags : {flags}")
    monkeypatch.setattr(jax, "__version_info__", version)
    assert devices.uses_int8(precision) == expected
