import dataclasses
import json
import shutil
import string

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tempflax
from tempflax.cli import dispatch
from tempflax.data.tokenizer import TextFormat, convert_tokenizer
from tempflax.model.weights import random_params, to_hugging_face
from tempflax.workflow import export as exporting
from tempflax.workflow.export import export
from tempflax.workflow.stored_model import ModelCard, copy_tokenizer

TEXTS = ["the film was great", "so the walk in town was sick", "dull " * 200, "Née à 東京!"]


def change_card(folder, **changes):
    dataclasses.replace(ModelCard.read(folder), **changes).write(folder)


def tiny_roberta(finished_run, tmp_path):
    """A stored model with random weights, three classes, and one token for each character."""
    base, folder = tmp_path / "base", tmp_path / "roberta"
    base.mkdir()
    folder.mkdir()
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "Ġ", *string.printable[:94], "<mask>"]
    config = {
        "model_type": "roberta",
        "vocab_size": len(tokens),
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "max_position_embeddings": 66,
        "type_vocab_size": 1,
        "layer_norm_eps": 1e-5,
        "initializer_range": 0.3,
    }
    (base / "config.json").write_text(json.dumps(config))
    (base / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (base / "merges.txt").write_text("#version: 0.2\n")
    copy_tokenizer(convert_tokenizer(base), folder)
    shutil.copy(finished_run / "finetune" / "tempflax.json", folder)
    text_format = TextFormat(48, mask_tweets=True)
    change_card(folder, encoder_config=config, labels=("a|b", "<i>", "c"), text_format=text_format)
    spec = ModelCard.read(folder).spec
    save_file(to_hugging_face(random_params(spec, 0), spec), folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_pytorch_gives_our_probabilities(run_copy, tmp_path, family):
    pytest.importorskip("torch")
    from transformers import pipeline

    source = run_copy / "finetune" if family == "bert" else tiny_roberta(run_copy, tmp_path)
    change_card(source, temperature=2.5)
    classify = pipeline("text-classification", str(export(source, tmp_path / "out")), device="cpu")
    model = tempflax.load(source, precision="fp32")
    outputs = classify([f"year: 2018 text: {text}" for text in TEXTS], truncation=True, top_k=None)
    by_label = [{one["label"]: one["score"] for one in output} for output in outputs]
    theirs = [[scores[label] for label in model.labels] for scores in by_label]
    np.testing.assert_allclose(theirs, model.probabilities(TEXTS, 2018), atol=1e-5)


@pytest.mark.parametrize("calibrate", [True, False])
def test_the_export_predicts_and_estimates_like_the_workdir(
    run_copy, tiny_data, tmp_path, calibrate
):
    change_card(run_copy / "finetune", temperature=2.5, calibrate=calibrate)
    assert dispatch(["export", f"--model={run_copy}", f"--output={tmp_path / 'a/b'}"]) == 0
    ours, exported = tempflax.load(run_copy), tempflax.load(tmp_path / "a/b")
    np.testing.assert_allclose(
        exported.probabilities(TEXTS, 2030), ours.probabilities(TEXTS, 2030), atol=1e-6
    )
    estimates = [m.evaluate(tiny_data / "unlabeled.jsonl")["overall"] for m in (ours, exported)]
    assert estimates[0] == pytest.approx(estimates[1], abs=1e-6)


def test_the_folder_is_complete_and_carries_nothing_private(run_copy, tiny_bert, tmp_path):
    source = run_copy / "finetune"
    private = {"auto_map": {"AutoModel": "code.Model"}, "_name_or_path": str(tiny_bert)}
    change_card(source, encoder_config=ModelCard.read(source).encoder_config | private)
    settings = source / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | private))

    folder = export(run_copy, tmp_path / "out")
    written = "".join(p.read_text() for p in folder.iterdir() if p.suffix != ".safetensors")
    assert "auto_map" not in written
    assert str(tiny_bert.parent) not in written
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1
    table = load_file(folder / "model.safetensors")["bert.embeddings.word_embeddings.weight"]
    assert len(table) == len((tiny_bert / "vocab.txt").read_text().splitlines())
    card = (folder / "README.md").read_text()
    scores = json.loads((run_copy / "results.json").read_text())["phases"]["finetune"]["eval"]
    assert all(f"{score['macro_f1']:.4f}" in card for score in scores["sets"])
    assert "`year: 2021 text: the text`" in card
    assert "2013, 2014" in card
    assert "HTTPURL" not in card


def test_the_card_gives_the_tweet_convention_and_escapes_labels(finished_run, tmp_path):
    folder = export(tiny_roberta(finished_run, tmp_path), tmp_path / "out")
    card = (folder / "README.md").read_text()
    assert "`@USER`" in card
    assert r"a\|b, \<i\>, c" in card


def test_a_folder_with_files_is_left_alone(finished_run, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for output in (tmp_path, tmp_path / "README.md"):
        with pytest.raises(tempflax.TempflaxError, match="new or empty folder"):
            export(finished_run, output)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_export_leaves_nothing(finished_run, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(exporting, "readme", fail)
    assert dispatch(["export", f"--model={finished_run}", f"--output={tmp_path / 'out'}"]) == 1
    assert not list(tmp_path.iterdir())
