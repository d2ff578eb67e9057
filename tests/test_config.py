import pytest

from tempflax.config import Config
from tempflax.config_loading import load_config, presets, to_yaml
from tempflax.errors import TempflaxError
from tempflax.model.spec import ModelSpec


@pytest.mark.parametrize("name", presets())
def test_a_resolved_preset_reads_back_the_same(name, tmp_path):
    (tmp_path / "config.yaml").write_text(to_yaml(load_config(name)))
    assert load_config(tmp_path / "config.yaml") == load_config(name)


def test_paper_is_the_paper():
    paper = load_config("paper")
    assert paper.model.name == "jhu-clsp/bernice"
    assert (paper.batch_size, paper.teacher.learning_rate, paper.student.steps) == (32, 1e-5, 22000)
    assert (paper.optimizer.schedule, paper.optimizer.warmup) == ("constant", 0)
    assert (paper.pseudo_labels.years, paper.finetune.epochs) == ("random", 2)
    assert (paper.pseudo_labels.first_year, paper.pseudo_labels.last_year) == (2013, 2021)
    assert (paper.ship, paper.model.unseen_years, paper.model.calibrate) == (
        "last",
        "literal",
        False,
    )
    assert load_config("default") == Config()


def test_the_usual_rate_falls_with_the_encoders_size():
    sizes = [(128, 2), (384, 6), (768, 12), (1024, 24)]
    rates = [ModelSpec("bert", 2, 100, *size).usual_learning_rate for size in sizes]
    assert rates == pytest.approx([5e-4, 1e-4, 2.5e-5, 9.375e-6])


def test_a_presets_data_goes_with_its_train_set():
    data = load_config("paper", {"data.train": "a.csv, b.csv", "data.dev": "c.csv"}).data
    assert (data.train, data.dev) == (("a.csv", "b.csv"), ("c.csv",))
    assert data.unlabeled == data.eval == ()


def test_values_are_read_as_people_type_them():
    typed = {"student": {"steps": "1e3"}, "compute.pack": "False", "model.max_tokens": "none"}
    config = load_config(typed)
    assert (config.student.steps, config.compute.pack, config.model.max_tokens) == (
        1000,
        False,
        None,
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("teacher.epoch", 1, "Did you mean teacher.epochs"),
        ("data.unlabelled", "a", "Did you mean data.unlabeled"),
        ("steps", 1, "Did you mean student.steps"),
        ("batch_size", "0", "whole number of at least 1"),
        ("batch_size", "2.5", "whole number"),
        ("teacher.learning_rate", "fast", "expected a number"),
        ("teacher.learning_rate", "nan", "expected a number"),
        ("compute.precision", "bf61", "Did you mean bf16"),
        ("compute.pack", "maybe", "true or false"),
    ],
)
def test_mistakes_name_the_fix(key, value, message):
    with pytest.raises(TempflaxError, match=message):
        load_config({key: value})


def test_a_misspelled_preset_is_suggested():
    with pytest.raises(TempflaxError, match="Did you mean quickstart"):
        load_config("quikstart")
