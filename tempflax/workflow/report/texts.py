"""The parts of the page that quote texts: new words, sensitivity to the year, and mistakes."""

import contextlib
import re
import string
from collections import Counter
from typing import Any

import jax
import numpy as np
import xxhash

from tempflax import metrics
from tempflax.config import ComputeConfig
from tempflax.errors import TempflaxError
from tempflax.files import read_json, write_json
from tempflax.workflow.classifier import Classifier
from tempflax.workflow.report.pseudo import PseudoSummary
from tempflax.workflow.report.run import Run

_SHOWN_TEXTS = 8
_SHOWN_WORDS = 30
_SCORED_TEXTS_FOR_WORDS = 30_000
_RISE = 5  # A new word is at least this many times as common as it was.
_FEWEST_USES = 5
_PROBED_TEXTS, _PROBED_YEARS = 72, 5

_HANDLE_OR_LINK = re.compile(r"@\w+|https?://\S+")
# Not \w, which would split a Hindi or Thai word at each vowel sign.
_WORD = re.compile(rf"[^\s\d{re.escape(string.punctuation)}\u2010-\u2027]{{2,}}")


def new_words(run: Run, pseudo: PseudoSummary | None) -> dict[str, Any]:
    """Words that are far commoner after the last labelled year than up to it."""
    sample = list(pseudo.sample) if pseudo else []
    for key in run.sets:
        texts, years = run.sample(key, _SCORED_TEXTS_FOR_WORDS // len(run.sets))
        sample += zip(texts, years.tolist(), strict=True)
    old, new = Counter[str](), Counter[str]()
    for text, year in sample:
        words = set(_WORD.findall(_HANDLE_OR_LINK.sub(" ", text[:2000].lower())))
        (new if year > run.train_years[1] else old).update(words)
    new_texts = sum(year > run.train_years[1] for _, year in sample)
    old_texts = len(sample) - new_texts
    risen = [
        word
        for word, uses in new.items()
        # One use is added to the old ones, so that a small sample cannot make every word new.
        if uses >= _FEWEST_USES and uses * old_texts >= _RISE * (old[word] + 1) * new_texts
    ]
    risen.sort(key=lambda word: (-new[word] / (old[word] + 1), word))
    return {
        "old_texts": old_texts,
        "new_texts": new_texts,
        "words": [{"word": w, "old": old[w], "new": new[w]} for w in risen[:_SHOWN_WORDS]],
    }


def confident_mistakes(run: Run) -> list[dict[str, Any]]:
    mistakes = []
    for key in run.judged:
        scored = run.predictions(key)
        guesses, confidence = scored.probabilities.argmax(-1), scored.probabilities.max(-1)
        wrong = np.flatnonzero((scored.labels >= 0) & (guesses != scored.labels))
        rows = np.sort(wrong[np.argsort(-confidence[wrong], kind="stable")[:_SHOWN_TEXTS]])
        mistakes += [
            {
                "text": text,
                "year": scored.years[row],
                "label": run.labels[scored.labels[row]],
                "guess": run.labels[guesses[row]],
                "confidence": confidence[row],
            }
            for row, text in zip(rows, run.texts(key, rows), strict=True)
        ]
    return sorted(mistakes, key=lambda mistake: -mistake["confidence"])[:_SHOWN_TEXTS]


def year_sensitivity(run: Run) -> dict[str, Any]:
    """A sample of texts under several years; or `skipped`, which says why there is none."""
    trained = run.card.trained_years
    if not run.card.text_format.year_prefix:
        return {"skipped": "This model reads no year prefix, so the year changes nothing."}
    if len(trained) == 1:
        return {"skipped": f"This model trained on {trained[0]} alone: it has no years to compare."}
    places = np.linspace(0, len(trained) - 1, min(_PROBED_YEARS, len(trained))).round()
    years = [trained[int(place)] for place in places]
    keys = run.sets[-_PROBED_TEXTS:]
    texts = [text for key in keys for text in run.sample(key, _PROBED_TEXTS // len(keys))[0]]
    digest = xxhash.xxh3_64_hexdigest(repr([run.card.id, years, texts]).encode())
    kept = run.workdir / "predictions" / f"{run.shipped}-years-{digest}.json"
    if kept.exists():
        return read_json(kept)
    if jax.process_count() > 1:  # A prediction would wait for the other hosts.
        return {"skipped": "Left out on several hosts. On one host, tempflax report adds it."}
    try:
        model = Classifier(run.workdir / run.shipped, ComputeConfig(**run.config["compute"]))
    except (TempflaxError, OSError) as error:
        return {"skipped": f"This needs the model's weights, which could not be read: {error}"}
    found = _most_sensitive(model, list(dict.fromkeys(texts)), years)
    with contextlib.suppress(OSError):  # A colleague's workdir may be read-only.
        write_json(kept, found)
    return found


def _most_sensitive(model: Classifier, texts: list[str], years: list[int]) -> dict[str, Any]:
    bodies = model.tokenizer.bodies([text for text in texts for _ in years])
    logits = model.predictor.logits(bodies, model.card.years_as_read(np.tile(years, len(texts))))
    probabilities = metrics.softmax(logits, model.card.output_temperature)
    probabilities = probabilities.reshape(len(texts), len(years), -1)
    swings = np.ptp(probabilities, axis=1)
    # Of the classes that move about equally, as two always do, show the one that ends highest.
    is_widest = swings >= swings.max(-1, keepdims=True) - 1e-6
    moved = np.where(is_widest, probabilities[:, -1], -1).argmax(-1)
    return {
        "skipped": None,
        "years": years,
        "sampled": len(texts),
        "flipped": int((np.ptp(probabilities.argmax(-1), axis=1) > 0).sum()),
        "texts": [
            {
                "text": texts[row],
                "label": model.labels[moved[row]],
                "probabilities": probabilities[row, :, moved[row]].tolist(),
            }
            for row in np.argsort(-swings.max(-1), kind="stable")[:_SHOWN_TEXTS]
        ],
    }
