"""A made-up corpus in which some words change sentiment with the year."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from tempflax.cache import cached, hash_files
from tempflax.errors import TempflaxError

PREFIX = "synthetic:"
# name: (rows, first year, last year)
SPLITS = {
    "train": (6000, 2013, 2016),
    "dev": (600, 2013, 2016),
    "unlabeled": (8000, 2013, 2021),
    "test_2016": (600, 2016, 2016),
    "test_2018": (600, 2018, 2018),
    "test_2021": (600, 2021, 2021),
}
TURNING_YEAR = 2015
# Negative before the turning year and positive from then on, and the reverse.
RISING = ("sick", "wicked", "insane")
FALLING = ("basic", "extra", "precious")

_STABLE = {
    "positive": ("great", "lovely", "wonderful", "brilliant", "fun", "excellent"),
    "negative": ("awful", "boring", "terrible", "dreadful", "dull", "disappointing"),
}
# Coined after the labels end, so that scores decay.
_NEW = {"positive": ("fire", "lit", "gold"), "negative": ("mid", "salty", "beige")}
_OPENERS = ("honestly", "so", "well", "okay", "wow", "look", "yeah", "frankly", "anyway", "listen")
_THINGS = (
    *("film", "concert", "match", "dinner", "lecture", "party", "album", "trip", "show", "book"),
    *("game", "meeting", "coffee", "museum", "class", "pizza", "festival", "hotel", "play", "walk"),
)
_PLACES = ("town", "the park", "the city", "the mall", "the village", "the centre", "the north")
_TIMES = ("today", "yesterday", "last night", "this morning", "on friday", "on sunday", "last week")


def generate(split: str) -> Iterator[dict[str, str]]:
    count, first, last = SPLITS[split]
    rng = random.Random(split)
    for _ in range(count):
        year, label = rng.randint(first, last), rng.choice(sorted(_STABLE))
        words: tuple[str, ...] = _STABLE[label]
        if rng.random() < 0.4:
            words = RISING if (label == "positive") == (year >= TURNING_YEAR) else FALLING
        verdict = rng.choice(words)
        if rng.random() < 0.1 * (year - 2016):
            new = rng.choice(_NEW[label])
            verdict = new if rng.random() < 0.5 else f"{verdict} and {new}"
        opener, thing, place, time = map(rng.choice, (_OPENERS, _THINGS, _PLACES, _TIMES))
        row = {
            "text": f"{opener} the {thing} in {place} {time} was {verdict}",
            "date": f"{year}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
        }
        yield row if split == "unlabeled" else row | {"label": label}


def corpus_file(source: str) -> Path:
    """The JSON Lines file behind `synthetic:SPLIT`."""
    split = source.removeprefix(PREFIX)
    if split not in SPLITS:
        raise TempflaxError(f"{source}: the synthetic splits are {', '.join(SPLITS)}.")
    name = f"synthetic_{split}.jsonl"
    lines = (json.dumps(row) + "\n" for row in generate(split))
    key = [split, hash_files(Path(__file__).parent, [Path(__file__).name])]
    return cached("synthetic", key, lambda to: (to / name).write_text("".join(lines))) / name
