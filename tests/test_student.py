"""The default student: soft labels, smoothing over neighbours and balancing."""

import numpy as np
import pandas as pd
import pytest
import torch
from faults import SHORT, at_step, logits, no_report, terminate  # noqa: F401
from reference import PLAIN, as_examples, load_ours, random_texts, train_all, write_torch_model

import tempflax
from tempflax import metrics
from tempflax.config import ComputeConfig
from tempflax.config_loading import flatten, load_config
from tempflax.data.ragged import Ragged
from tempflax.data.targets import Targets
from tempflax.errors import Interrupted
from tempflax.training import neighbours
from tempflax.training.devices import Devices
from tempflax.training.predictor import Predictor
from tempflax.training.trainer import Recipe, Trainer
from tempflax.workflow import phases
from tempflax.workflow.student_data import balancing_weights

TEXTS = random_texts(12)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return write_torch_model(folder, "bert"), *load_ours(folder)


def test_embeddings_are_the_means_of_pytorchs_last_states(models):
    theirs, spec, load = models
    examples, prefixes = as_examples(TEXTS)
    ours = Predictor(spec, load(), prefixes, ComputeConfig(precision="fp32"), Devices.available())
    with torch.no_grad():
        expected = [theirs.bert(torch.tensor([text]))[0][0].mean(0) for text in TEXTS]
    np.testing.assert_allclose(ours.embeddings(examples.bodies), np.stack(expected), atol=1e-4)


def test_the_loss_on_soft_labels_is_pytorchs(models):
    theirs, spec, load = models
    soft = np.random.default_rng(0).dirichlet(np.ones(3), len(TEXTS))
    hard = np.arange(len(TEXTS)) % 3
    targets = Targets.soft(soft).blend(Targets.hard(hard), 0.7)
    examples, prefixes = as_examples(TEXTS)
    data, recipe = (examples, targets, prefixes), Recipe(1, len(TEXTS), 0.0, seed=0)
    trainer = Trainer(spec.with_dropout(0), load, *data, recipe, PLAIN, Devices.available())
    scores = torch.cat([theirs(torch.tensor([text])).logits for text in TEXTS])
    shares = torch.tensor(0.7 * soft + 0.3 * np.eye(3)[hard])
    expected = torch.nn.functional.cross_entropy(scores, shares).item()
    assert train_all(trainer)[0] == pytest.approx([expected], abs=1e-5)


def test_a_soft_label_keeps_its_eight_heaviest_classes():
    dense = Targets.soft(np.arange(10.0)[None]).dense(10)
    np.testing.assert_allclose(dense, [[0, 0, *np.arange(2, 10) / 44]], rtol=1e-6)


def test_the_mean_over_groups_is_the_dense_mean():
    rng = np.random.default_rng(0)
    soft, hard = rng.dirichlet(np.ones(5), 40), rng.integers(0, 5, 10)
    groups = rng.integers(0, 50, (2500, 4))
    targets = Targets.concatenate([Targets.soft(soft), Targets.hard(hard)])
    expected = np.vstack([soft, np.eye(5)[hard]])[groups].mean(1)
    np.testing.assert_allclose(targets.mean_over(groups).dense(5), expected, atol=1e-6)


def smooth(follows_label):
    """A teacher that is right 70% of the time, on texts whose vectors may follow their class."""
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 3, 1500)
    vectors = 50 + rng.normal(size=(1500, 8)) + 5 * follows_label * np.eye(8)[labels]
    scores = 1.2 * np.eye(3)[labels] + rng.normal(size=(1500, 3))
    gold, own = Targets.hard(labels[:100]), Targets.soft(metrics.softmax(scores[100:]))
    bodies = Ragged.from_lists([[row] for row in range(1500)])
    nearest = neighbours.find_neighbours(lambda part: vectors[part.values], bodies, 700, 16)
    opinion = neighbours.neighbours_opinion(nearest, gold, own[:600])
    share = neighbours.choose_own_share(own[-400:], opinion[-400:], labels[-400:], np.ones(3))
    before, after = (t.dense(3).argmax(1) == labels[100:] for t in (own, own.blend(opinion, share)))
    return share, before.mean(), after.mean()


def test_neighbours_mend_labels_when_similar_texts_share_a_class():
    share, before, after = smooth(follows_label=True)
    assert share == 0.2 and before < 0.75 and after > 0.97


def test_neighbours_do_no_harm_when_similarity_says_nothing():
    _, before, after = smooth(follows_label=False)
    assert after > before - 0.015


def test_balancing_is_bounded_for_a_rare_class():
    common, rare = balancing_weights(np.repeat([0, 1], [9999, 1]), 2)
    assert 2.9 < rare / common < 3


@pytest.mark.parametrize("preset", ["paper", "paper_ablation"])
def test_the_papers_student_learns_hard_labels_alone_from_pretrained_weights(
    preset, tiny_config, run_copy, tmp_path, monkeypatch
):
    settings = flatten(load_config(preset))
    student = {key: value for key, value in settings.items() if key.startswith("student.")}
    seen = []
    monkeypatch.setattr(phases.Phases, "_train", lambda self, *given: seen.append((self, *given)))
    tempflax.run(tiny_config | student, tmp_path / "new", until="student", reuse=run_copy)
    ((run, _, start, examples, targets, _, _),) = seen
    pseudo = pd.read_parquet(run_copy / "pseudo_labels")
    assert start == run._pretrained
    assert examples.years.tolist() == pseudo["year"].tolist()
    np.testing.assert_equal(targets.dense(2)[:, 1], pseudo["label"] == "positive")


def test_the_default_recipe_resumes_without_a_second_search(tiny_config, tmp_path, monkeypatch):
    changes = {"pseudo_labels.years": "true", "finetune.epochs": 0, "student.steps": None}
    config = tiny_config | SHORT | changes
    results = tempflax.run(config, tmp_path / "unbroken")
    assert list(results["phases"]) == ["teacher", "student"]
    assert results["phases"]["student"]["steps"] == 100
    pseudo = pd.read_parquet(tmp_path / "unbroken/pseudo_labels")
    assert pseudo["year"].equals(pseudo["true_year"])
    with at_step(30, terminate), pytest.raises(Interrupted, match="student"):
        tempflax.run(config, tmp_path / "run")
    monkeypatch.delattr(neighbours, "find_neighbours")
    tempflax.run(config, tmp_path / "run")
    assert logits(tmp_path / "run") == logits(tmp_path / "unbroken")


@pytest.mark.parametrize(("rows", "epochs"), [(300, 20), (13_542, 6), (49_608, 2), (10**7, 2)])
def test_a_smaller_training_set_gets_more_passes(rows, epochs):
    assert phases.teacher_epochs(load_config(), rows) == epochs
    assert phases.teacher_epochs(load_config({"teacher.epochs": 0.5}), rows) == 0.5
