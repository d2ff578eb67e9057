import itertools
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tempflax.data import regrouping
from tempflax.data.reader import Rows


def regroup(chunks):
    with mock.patch.multiple(regrouping, CHUNK_ROWS=5, _MOST_CHARS=20):
        return [(r.texts, r.years.tolist(), r.labels, r.ids) for r in regrouping.regrouped(chunks)]


@given(st.lists(st.integers(0, 25), max_size=40), st.sets(st.integers(1, 39)))
def test_chunks_hold_every_row_and_do_not_depend_on_how_they_came(lengths, cuts):
    names = [str(number) for number in range(len(lengths))]
    rows = Rows(["x" * length for length in lengths], np.arange(len(names)), names, names)
    bounds = [0, *sorted(cut for cut in cuts if cut < len(rows)), len(rows)]
    found = regroup(rows[start:stop] for start, stop in itertools.pairwise(bounds))
    assert found == regroup([rows])
    for column, expected in enumerate([rows.texts, rows.years.tolist(), names, names]):
        assert [value for chunk in found for value in chunk[column]] == expected
    assert all(len(texts) <= 5 and len("".join(texts[:-1])) < 20 for texts, *_ in found)
    assert all(len(texts) == 5 or len("".join(texts)) >= 20 for texts, *_ in found[:-1])


def test_files_with_different_columns_keep_their_labels_and_ids_in_place():
    year = np.array([2016])
    parts = [("a", None, None), ("b", ["yes"], None), ("c", None, ["7"])]
    assert regroup(Rows([text], year, labels, ids) for text, labels, ids in parts) == [
        (["a", "b"], [2016, 2016], [None, "yes"], None),
        (["c"], [2016], [None], ["7"]),
    ]
