import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from tempflax import metrics
from tempflax.workflow.scores import Predictions, format_summary, summarise


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_macro_f1_is_scikit_learns(pairs):
    labels, predictions = np.array(pairs).T
    expected = f1_score(labels, predictions, average="macro")
    assert metrics.macro_f1(labels, predictions) == pytest.approx(expected)


def test_the_organisers_predictions_score_as_in_their_log(shared_data):
    sets = []
    for year in (2018, 2016):
        rows = json.loads((shared_data / f"longeval/interim_eval_{year}.json").read_text())
        text = (shared_data / f"longeval/official_baseline_eval_{year}.txt").read_text()
        guesses = [line.endswith("\tpositive") for line in text.rstrip("\n").split("\n")]
        labels = np.array([row["distant_label"] == "positive" for row in rows], int)
        probabilities = np.eye(2)[np.array(guesses, int)]
        sets.append(Predictions(str(year), np.full(len(rows), year), labels, probabilities))
    short, within = summarise(sets)["sets"]
    assert within["macro_f1"] == pytest.approx(0.7879322229, abs=1e-9)
    assert short["macro_f1"] == pytest.approx(0.7611224957, abs=1e-9)
    assert short["rpd"] == pytest.approx(-0.0340254230, abs=1e-9)
    assert within["rpd"] is None


def noisy(labels, accuracy, rng):
    return np.where(rng.random(len(labels)) < accuracy, labels, 1 - labels)


def test_the_bootstrap_has_the_binomial_spread_and_pairs_its_systems():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 908)
    good = noisy(labels, 0.75, rng)
    slightly_worse = np.where(np.arange(908) < 30, 1 - labels, good)
    draws = metrics.bootstrap_f1(labels, np.array([good, good, slightly_worse]))
    assert draws[:, 0].std() == pytest.approx(np.sqrt(0.75 * 0.25 / 908), rel=0.1)
    assert metrics.p_value(draws[:, 1] - draws[:, 0]) == 1.0
    assert metrics.p_value(draws[:, 2] - draws[:, 0]) < 0.01


def test_calibration_finds_the_temperature_and_estimates_the_score():
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((20_000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(-1)
    assert metrics.fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)
    measured = metrics.macro_f1(labels, logits.argmax(-1))
    assert metrics.expected_macro_f1(metrics.softmax(logits)) == pytest.approx(measured, abs=0.01)


def test_a_set_without_labels_gets_a_marked_estimate():
    probabilities = np.array([[0.8, 0.2], [0.2, 0.8]])
    known = Predictions("old", np.array([2016, 2016]), np.array([0, 1]), probabilities)
    unknown = Predictions("new", np.array([2020, 2021]), np.array([-1, -1]), probabilities)
    summary = summarise([known, unknown])
    assert [score["macro_f1"] for score in summary["sets"]] == pytest.approx([1.0, 0.8])
    assert [score["estimated"] for score in summary["years"]] == [False, True, True]
    assert summary["sets"][1]["rpd"] is None
    assert "~0.8000" in format_summary(summary)
