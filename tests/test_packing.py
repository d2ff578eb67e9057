import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import as_examples, random_texts

from tempflax.data.packing import build_batch, fill_rows
from tempflax.data.predict_batches import plan_batches
from tempflax.data.tokens import assemble
from tempflax.data.train_batches import StepOrder, StepPacker

length_lists = st.lists(st.integers(2, 60) | st.integers(2, 512), min_size=1, max_size=150)


def assert_fits(shards, shape, lengths):
    for shard in shards:
        assert len(shard) <= shape.rows
        assert sum(map(len, shard)) <= shape.slots
        assert all(lengths[row].sum() <= shape.length for row in shard)


def texts_in(shards):
    return [index for shard in shards for row in shard for index in row]


@given(length_lists, st.integers(0, 100))
def test_rows_hold_every_text_once(lengths, spare):
    limit = max(lengths) + spare
    rows = list(fill_rows(range(len(lengths)), lengths, limit))
    assert sorted(texts_in([rows])) == list(range(len(lengths)))
    assert all(sum(lengths[index] for index in row) <= limit for row in rows)


@given(length_lists, st.integers(1, 8), st.booleans())
def test_prediction_places_every_text_once(lengths, shards, pack):
    lengths, placed = np.array(lengths), []
    for shape, batch in plan_batches(lengths, shards, 1024, pack):
        assert len(batch) == shards
        assert_fits(batch, shape, lengths)
        placed += texts_in(batch)
    assert sorted(placed) == list(range(len(lengths)))


def test_long_texts_move_to_shorter_rows_as_they_run_out():
    lengths = np.random.default_rng(0).integers(257, 513, 2000)
    shapes = [shape for shape, _ in plan_batches(lengths, 1, 1024, True, shard_pairs=200_000)]
    assert {shape.rows for shape in shapes} == {1}
    assert lengths.sum() / sum(shape.length for shape in shapes) > 0.9


@given(length_lists, st.integers(1, 40), st.integers(1, 9), st.booleans())
def test_a_step_is_packed_whole(lengths, batch_size, shards, pack):
    lengths = np.array(lengths)
    order = StepOrder(lengths, batch_size, steps=3, seed=0)
    packer = StepPacker(lengths, batch_size, shards, width=768, pack=pack)
    for step in range(3):
        shape, packed = packer(order[step])
        assert len(order[step]) == batch_size
        assert_fits(packed, shape, lengths)
        assert sorted(texts_in(packed)) == sorted(order[step])


@settings(max_examples=10)
@given(st.integers(1, 60), st.integers(1, 3))
def test_assembled_tokens_are_the_texts(count, shards):
    texts = random_texts(count, longest=200)
    examples, prefixes = as_examples(texts)
    for shape, planned in plan_batches(examples.lengths, shards, 256, True):
        batch = build_batch(examples, planned, shape)
        tokens = jax.device_get(jax.jit(assemble)(batch, prefixes))
        for shard, slot in np.argwhere(batch.indices >= 0):
            text, cells = texts[batch.indices[shard, slot]], tokens.texts[shard] == slot
            assert tokens.ids[shard][cells].tolist() == text[:-1][:127] + text[-1:]
            assert tokens.positions[shard][cells].tolist() == list(range(cells.sum()))
            assert np.flatnonzero(cells)[0] == tokens.starts[shard, slot]


def tweet_lengths(count):
    return 9 + np.random.default_rng(0).gamma(4.0, 4.75, count).astype(int)


def test_an_epoch_shuffles_a_file_that_is_sorted_by_label():
    order = StepOrder(tweet_lengths(20_000), batch_size=32, steps=1250, seed=0)
    epochs = np.array([order[step] for step in range(1250)]).reshape(2, 625, 32)
    assert np.bincount(epochs.ravel()).tolist() == [2] * 20_000
    second_half = (epochs >= 10_000).mean(-1)
    assert second_half[0, :50].mean() == pytest.approx(0.5, abs=0.05)
    assert second_half.std() == pytest.approx(0.5 / np.sqrt(32), rel=0.1)
    assert set(epochs[0, 0]) != set(epochs[1, 0])


def test_the_order_depends_on_seed_and_step_alone():
    first, again, other = (StepOrder(tweet_lengths(5000), 8, 2000, seed) for seed in (0, 0, 1))
    in_turn = [first[step].tolist() for step in range(2000)]
    assert again[1777].tolist() == in_turn[1777] != other[1777].tolist()


@pytest.mark.parametrize("batch_size", [8, 32, 128])
def test_tweets_pack_tightly_into_few_shapes(batch_size):
    lengths = tweet_lengths(30_000)
    order, packer = (
        StepOrder(lengths, batch_size, 230, 0),
        StepPacker(lengths, batch_size, 1, 768, True),
    )
    shapes = [packer(order[step])[0] for step in range(230)]
    tokens = sum(lengths[order[step]].sum() for step in range(230))
    assert 1 - tokens / sum(shape.rows * shape.length for shape in shapes) < 0.08
    assert len(set(shapes)) <= 5
