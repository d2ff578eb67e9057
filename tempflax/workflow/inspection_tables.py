"""An inspection, as text for a terminal."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tempflax.data.reader import Layout
from tempflax.workflow.datasets import is_among
from tempflax.workflow.inspection import TRAITS, Contents, Inspection
from tempflax.workflow.plain_text import printable
from tempflax.workflow.scores import format_table

_MOST_LABELS_ACROSS = 6
_MOST_LABELS_LISTED = 40
_FEWEST_ROWS_TO_COMPARE = 20
_NO_LABEL = "(no label)"


def format_inspection(inspection: Inspection) -> str:
    files = inspection.files
    parts = [part for file in files for part in _describe(file, inspection)]
    parts.append(_traits(files))
    if len(files) > 1:
        parts.append(_listed("Differences of format", [*_differences(files)] or ["none found"]))
        parts.append(_listed("Texts in more than one file", [*_shared(files)] or ["none"]))
    if inspection.tokenizer_problem:
        parts.append(f"Tokens were not counted. {printable(inspection.tokenizer_problem)}")
    return "\n\n".join(parts)


def _listed(title: str, lines: Sequence[str]) -> str:
    return "\n  ".join(map(printable, [f"{title}:", *lines]))


def _describe(file: Contents, inspection: Inspection) -> Iterator[str]:
    lines = [f"{file.rows:,} rows"]
    for layout, count in Counter(map(_layout, file.reader.layouts)).items():
        lines.append(f"{count:,} files " * (len(file.reader.layouts) > 1) + layout)
    lines += [f"skipped {count:,} {why}" for why, count in file.reader.skipped.items()]
    if file.blank_texts:
        lines.append(f"{file.blank_texts:,} rows have no text")
    lines.append(f"{file.repeats:,} duplicates, apart from case, spacing and punctuation")
    if inspection.max_tokens:
        lines += _tokens(file, inspection.model, inspection.max_tokens)
    spellings = sorted({label for _, label in file.counts if label is not None})
    merged = [f"{s!r} as {name!r}" for s in spellings if (name := inspection.classes[s]) != s]
    if merged:
        lines.append("reads the labels " + ", ".join(merged[:_MOST_LABELS_LISTED]))
    yield _listed(file.name, lines)
    yield from _counts(file, inspection.classes)


def _layout(layout: Layout) -> str:
    how = [layout.format]
    how += [f"sheet {layout.sheet!r}"] if layout.sheet else []
    how += [f"separated by {layout.delimiter!r}"] if layout.delimiter else []
    how += [f"header on line {layout.header_line}"] if layout.header_line else []
    columns = [
        f"text in {layout.text_column!r}",
        f"date in {layout.date_column!r} ({layout.date_style})",
        "no label" if layout.label_column is None else f"label in {layout.label_column!r}",
        *([f"id in {layout.id_column!r}"] if layout.id_column else []),
    ]
    return f"read as {', '.join(how)}: {', '.join(columns)}"


def _tokens(file: Contents, model: str, limit: int) -> list[str]:
    lengths, counts = np.array(sorted(file.lengths.items())).T
    median, high = np.quantile(lengths, [0.5, 0.99], weights=counts, method="inverted_cdf")
    return [
        f"tokens by {model}: median {median:,}, 99th percentile {high:,}, longest {lengths[-1]:,}",
        f"{counts[lengths > limit].sum():,} texts would be cut to {limit:,} tokens",
    ]


def _counts(file: Contents, classes: dict[str, str]) -> Iterator[str]:
    by_year: dict[int, Counter[str]] = defaultdict(Counter)
    for (year, label), count in file.counts.items():
        by_year[year][_NO_LABEL if label is None else classes[label]] += count
    totals = sum(by_year.values(), Counter[str]())
    is_narrow = len(totals) <= _MOST_LABELS_ACROSS
    across = sorted(totals) if file.has_labels and is_narrow else []
    years = [*sorted(by_year.items()), *[("all", totals)] * (len(by_year) > 1)]
    yield format_table(
        ["year", "rows", *(printable(label, 20) for label in across)],
        [[year, f"{n.total():,}", *(f"{n[label]:,}" for label in across)] for year, n in years],
    )
    if not is_narrow:
        listed = totals.most_common(_MOST_LABELS_LISTED)
        if others := len(totals) - len(listed):
            listed.append((f"{others:,} others", file.rows - sum(count for _, count in listed)))
        yield format_table(["label", "rows"], [[printable(k, 40), f"{n:,}"] for k, n in listed])


def _traits(files: Sequence[Contents]) -> str:
    rows = [[printable(f.name), *(f"{f.share_with(t):.1%}" for t in TRAITS)] for f in files]
    return format_table(["texts with", *TRAITS], rows)


def _differences(files: Sequence[Contents]) -> Iterator[str]:
    """A trait that some files have and others all but lack, or have far less often."""
    files = [file for file in files if file.rows >= _FEWEST_ROWS_TO_COMPARE]
    for trait in TRAITS if files else ():
        most = max(files, key=lambda file: file.share_with(trait))
        high = most.share_with(trait)
        lacking = [
            f"{share:.0%} in {file.name}"
            for file in files
            if (high - (share := file.share_with(trait)) > 0.3 or share < high / 10)
            and (high - share) * min(file.rows, most.rows) >= 10  # Too many texts for chance.
        ]
        if lacking and high >= 0.05:
            yield f"{trait}: {high:.0%} of the texts in {most.name}, but {', '.join(lacking)}"


def _shared(files: Sequence[Contents]) -> Iterator[str]:
    for first, second in itertools.combinations(files, 2):
        fewer, more = sorted((first.keys, second.keys), key=len)
        if len(fewer) and (count := int(is_among(fewer, more).sum())):
            yield f"{count:,} in both {first.name} and {second.name}"
