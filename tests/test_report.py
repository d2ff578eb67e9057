import base64
import html
import json
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import jax
import matplotlib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from tempflax import TempflaxError
from tempflax.cli import dispatch
from tempflax.data import synthetic
from tempflax.workflow.predictions import read_predictions
from tempflax.workflow.report import answers, classes, pseudo, texts, write_report
from tempflax.workflow.report.run import Run
from tempflax.workflow.scores import summarise

ODD_LABELS = ["$5 or $\\x{", "<b>&", "_積極的\x07"]
ODD_TEXT = "<script>alert(1)</script> {{ 7 * 7 }}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.source = set(), [], path.read_text()
        self.feed(self.source)
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.source)).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def figure_texts(self):
        svgs = [base64.b64decode(a.partition(",")[2]) for a in self.addresses if "svg" in a[:20]]
        return {text.strip() for svg in svgs for text in ElementTree.fromstring(svg).itertext()}


def made_up_run(finished_run, folder, labels, eval_sets, accuracies, year_prefix=False):
    """A workdir without weights. An eval set is (years, has labels); `accuracies` is by phase."""
    folder.mkdir()
    shutil.copy(finished_run / "config.yaml", folder)
    roles = {"dev": [([2016], True)], "eval": eval_sets}
    about = {"rows": 400, "years": [2016, 2016], "cut_short": 0, "left_out": {}}
    data = [{"role": "train", "name": "train", **about}]
    data += [{"role": r, "name": f"{r}{n}", **about} for r in roles for n in range(len(roles[r]))]
    phases = {}
    for phase, accuracy in accuracies.items():
        card = json.loads((finished_run / phase / "tempflax.json").read_text())
        card["text_format"]["year_prefix"] = year_prefix
        (folder / phase).mkdir()
        (folder / phase / "tempflax.json").write_text(json.dumps(card | {"labels": labels}))
        phases[phase] = {"steps": 1, "examples_per_second": 1.0, "temperature": 1.0}
        for role, sets in roles.items():
            files = [f"{phase}-{role}{n}.parquet" for n in range(len(sets))]
            for file, (years, labelled) in zip(files, sets, strict=True):
                write_predictions(folder / file, len(labels), years, labelled, accuracy)
            read = [read_predictions(folder / f, f"{role}{n}", 1.0) for n, f in enumerate(files)]
            summary = phases[phase][role] = summarise(read) if read else None
            for place, file in enumerate(files):
                summary["sets"][place]["predictions"] = file
    results = {"format_version": 1, "shipped": phase, "labels": labels, "data": data}
    (folder / "results.json").write_text(json.dumps(results | {"phases": phases}))
    return folder


def write_predictions(path, class_count, years, labelled, accuracy):
    """Accuracy falls by four points a year."""
    rng, years = np.random.default_rng(0), np.resize(years, 400)
    labels = rng.integers(0, class_count, len(years))
    is_right = rng.random(len(years)) < accuracy - 0.04 * (years - 2016)
    logits = np.eye(class_count, dtype=np.float32)[(labels + ~is_right) % class_count] * 3
    columns = {
        "text": [ODD_TEXT] * len(years),
        "year": years,
        "label": labels if labelled else np.full(len(years), -1),
        "logits": pa.FixedSizeListArray.from_arrays(logits.ravel(), class_count),
    }
    pq.write_table(pa.table(columns), path)


def test_the_page_is_whole_self_contained_and_the_same_each_time(run_copy, monkeypatch):
    settings = dict(matplotlib.rcParams.copy())
    first = Page(write_report([run_copy]))
    results = json.loads((run_copy / "results.json").read_text())
    shipped = results["phases"][results["shipped"]]["eval"]
    assert f"{shipped['overall']:.3f} macro-F1" in first.text
    assert f"{shipped['sets'][1]['rpd']:+.1%} RPD" in first.text
    assert "texts drawn at random" in first.text
    assert all(address.startswith("data:") for address in first.addresses)
    assert {"finetune (ships)", "loss", "confidence", "predicted"} <= first.figure_texts()
    assert dict(matplotlib.rcParams.copy()) == settings

    monkeypatch.delattr(texts, "Classifier")  # A redraw needs no model.
    assert Page(write_report([run_copy])).source == first.source


def test_users_text_stays_text(finished_run, tmp_path, recwarn):
    sets = [([2016], True)]
    workdir = made_up_run(finished_run, tmp_path / "<i>", ODD_LABELS, sets, {"teacher": 0.8})
    page = Page(write_report([workdir]))
    assert not page.tags & {"script", "b", "i"}
    assert ODD_TEXT in page.text
    assert {"$5 or $\\x{", "<b>&", "_積極的\\x07"} <= page.figure_texts()
    assert not recwarn.list


@pytest.mark.parametrize(
    ("class_count", "sets", "expected"),
    [
        (2, [], ["No eval set has labels", "Not measured", "Not tried", "no year prefix"]),
        (2, [([2021], False)], ["RPD, an estimate", "on dev to ~"]),
        (1000, [([2016, 2021], True)], ["24 commonest of 1,000", "on 2016 to"]),
    ],
)
def test_runs_with_little_to_show(finished_run, tmp_path, class_count, sets, expected):
    labels = [f"class {n}" for n in range(class_count)]
    workdir = made_up_run(finished_run, tmp_path / "run", labels, sets, {"teacher": 0.8})
    page = Page(write_report([workdir]))
    assert [phrase for phrase in expected if phrase not in page.text] == []


@pytest.mark.parametrize(("accuracy", "sign"), [(0.9, 1), (0.802, 0), (0.7, -1)])
def test_a_gain_is_told_from_noise(finished_run, tmp_path, accuracy, sign):
    phases = {"teacher": 0.8, "finetune": accuracy}
    run = Run(made_up_run(finished_run, tmp_path / "r", ["a", "b"], [([2016], True)], phases), "r")
    gain = answers.self_labelling(run)["overall"]
    assert (0 if gain.is_noise else np.sign(gain.value)) == sign
    assert gain.value == pytest.approx(accuracy - 0.8, abs=0.03)


def test_decay_is_measured_from_the_earliest_set_to_the_latest_labelled(finished_run, tmp_path):
    sets = [([2020], True), ([2016], True), ([2022], False), ([2018], True)]
    run = Run(made_up_run(finished_run, tmp_path / "r", ["a", "b"], sets, {"teacher": 0.9}), "r")
    decay = answers.decay(run)
    assert (decay["first"]["name"], decay["last"]["name"]) == ("eval1", "eval0")
    assert decay["per_year"] == pytest.approx(-0.04, abs=0.01)
    assert not decay["is_noise"]


def test_class_scores_match_scikit_learn(finished_run):
    run = Run(finished_run, "run")
    found = classes.per_class(run)
    labels = np.concatenate([run.labelled(key).labels for key in run.judged])
    guesses = np.concatenate([run.labelled(key).probabilities.argmax(-1) for key in run.judged])
    scores = [[s[name] for s in found["scores"]] for name in ("precision", "recall", "f1", "rows")]
    np.testing.assert_allclose(scores, precision_recall_fscore_support(labels, guesses))
    expected = confusion_matrix(labels, guesses, normalize="true")
    np.testing.assert_allclose(found["confusion"], expected)


def test_pseudo_labels_are_counted_in_full_and_sampled_for_texts(finished_run, monkeypatch):
    monkeypatch.setattr(pseudo, "_SAMPLED_TEXTS", 50)
    summary = pseudo.PseudoSummary.read(Run(finished_run, "run"))
    table = pq.read_table(sorted((finished_run / "pseudo_labels").glob("part-*"))).to_pandas()
    by_year = table.groupby("true_year")
    np.testing.assert_array_equal(summary.counts, by_year.label.value_counts().unstack())
    np.testing.assert_allclose(summary.confidence, by_year.confidence.mean(), rtol=1e-5)
    assert 40 < len(summary.sample) <= 50


def test_new_words_are_those_coined_later(finished_run):
    rows = [(row["text"], int(row["date"][:4])) for row in synthetic.generate("unlabeled")]
    summary = pseudo.PseudoSummary([], np.empty(0), np.empty(0), rows)
    found = {one["word"] for one in texts.new_words(Run(finished_run, "run"), summary)["words"]}
    assert found == {"fire", "lit", "gold", "mid", "salty", "beige", "and"}


def test_sensitivity_says_why_it_is_missing(finished_run, tmp_path, monkeypatch):
    workdir = made_up_run(finished_run, tmp_path / "r", ["a", "b"], [], {"teacher": 0.8}, True)
    assert "could not be read" in texts.year_sensitivity(Run(workdir, "r"))["skipped"]
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert "several hosts" in texts.year_sensitivity(Run(workdir, "r"))["skipped"]


def test_runs_are_compared_on_the_rows_that_they_share(finished_run, tmp_path):
    sets = [([2021], True)]
    runs = [
        made_up_run(finished_run, tmp_path / name, ["a", "b"], sets, {"teacher": accuracy})
        for name, accuracy in {"old": 0.7, "new": 0.9}.items()
    ]
    config = runs[1] / "config.yaml"
    config.write_text(config.read_text().replace("seed: 0", "seed: 7"))
    with pytest.raises(TempflaxError, match="--output"):
        write_report(runs)
    output = tmp_path / "both.html"
    assert dispatch(["report", *(f"--workdir={run}" for run in runs), f"--output={output}"]) == 0
    page = Page(output)
    gain = np.diff([Run(run, "").score(("eval", 0))["macro_f1"] for run in runs])[0]
    assert f"{100 * gain:+.1f}" in page.text
    assert "seed 0 7" in page.text


def test_wrong_paths_are_refused(finished_run, tmp_path):
    with pytest.raises(TempflaxError, match="expected a workdir"):
        write_report([tmp_path])
    with pytest.raises(TempflaxError, match=r"ending in \.html"):
        write_report([finished_run], tmp_path / "results.json")
