"""Class names, and the spellings that mean the same class."""

from collections.abc import Sequence

import numpy as np

from tempflax.data.reader import label_key
from tempflax.errors import TempflaxError


def class_names(spellings: Sequence[str], counts: Sequence[int]) -> tuple[str, ...]:
    """One name for each class, its commonest spelling. Numbers sort as numbers."""
    names: dict[str, str] = {}
    ranked = sorted(zip(counts, spellings, strict=True), reverse=True)  # On a tie, lower case.
    for _, spelling in ranked:
        names.setdefault(label_key(spelling), spelling)
    are_numbers = all(key.removeprefix("-").isdecimal() for key in names)
    return tuple(names[key] for key in sorted(names, key=int if are_numbers else str))


def class_indices(labels: Sequence[str | None], classes: Sequence[str], source: str) -> np.ndarray:
    """Each label's place among `classes`, or -1 for a blank."""
    places = {label_key(name): place for place, name in enumerate(classes)}
    found = {label: places.get(label_key(label)) for label in set(labels) if label is not None}
    if unknown := sorted(label for label, place in found.items() if place is None):
        raise TempflaxError(
            f"{source}: expected the labels of the training data ({_listed(classes)}); found "
            f"{_listed(unknown)}. Rename or remove those rows, or check --label_column."
        )
    return np.array([-1 if label is None else found[label] for label in labels], np.int32)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
    return ", ".join(map(repr, names[:20])) + more
