"""`load`, with references that are numbers. `test_storage.py` has it read from a bucket."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support.models import LABELS, TOKENS, X, assert_alike, bytes_of, classifier, noisy, state_of

LOOP = {"epochs": 2, "shuffle": False, "verbose": 0}
# A reference is a range of rows. Some are empty, and the last batch of four has one with rows.
RANGES = np.array(
    [[0, 9], [9, 9], [9, 10], [10, 21], [21, 24], [24, 30], [30, 33], [33, 40], [40, 40], [40, 43]]
)


def rows_in(ranges):
    return tf.ragged.range(ranges[:, 0], ranges[:, 1]).flat_values


def examples(ranges):
    return tf.gather(X, rows_in(ranges)), tf.gather(LABELS, rows_in(ranges))


def padded(ranges):
    words = tf.gather(TOKENS, rows_in(ranges))
    longest = tf.reduce_max(tf.math.count_nonzero(words, 1, dtype=tf.int32))
    return words[:, : tf.maximum(longest, 1)], tf.gather(LABELS, rows_in(ranges))


def with_a_vocabulary(ranges):
    x, y = examples(ranges)
    names = tf.data.Dataset.from_tensors(tf.as_string(y)).map(NAMES).get_single_element()
    return x * SCALE, names


def reader():
    keras.utils.set_random_seed(1)
    parts = [layers.Embedding(9, 4), layers.GlobalAveragePooling1D(), layers.Dense(3, "softmax")]
    model = keras.Sequential(parts)
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


NAMES = layers.StringLookup(vocabulary=["2", "0", "1"], num_oov_indices=0)
SCALE = tf.Variable(0.5)


@pytest.mark.parametrize(
    ("make", "load"),
    [(lambda: noisy(optimizer="sgd"), examples), (reader, padded), (classifier, with_a_vocabulary)],
    ids=["uneven shards", "padding", "a table"],
)
def test_it_gives_what_keras_gives_on_the_loaded_batches(shared_cluster, make, load):
    dataset = tf.data.Dataset.from_tensor_slices(RANGES).batch(4).map(load)
    local = make()
    expected = local.fit(dataset, **LOOP).history
    model = make()
    assert_alike(
        shared_cluster.fit(model, RANGES, batch_size=4, load=load, **LOOP).history, expected
    )
    assert_alike(state_of(model), state_of(local))


@pytest.mark.tensorflow
def test_it_may_draw_from_a_seed_generator(shared_cluster):
    def trained(fit):
        def load(ranges):
            x, y = examples(ranges)
            return x + keras.random.normal(tf.shape(x), seed=seeds), y

        model, seeds = classifier(), keras.random.SeedGenerator(5)
        fit(model, load)
        return state_of(model), seeds.state.numpy()

    def by_hand(model, load):
        for at in (0, 4, 8):
            model.train_on_batch(*load(tf.constant(RANGES[at : at + 4])))

    options = {"batch_size": 4, "shuffle": False, "verbose": 0}
    found = trained(lambda model, load: shared_cluster.fit(model, RANGES, load=load, **options))
    assert_alike(found, trained(by_hand))


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (
            lambda it: (examples(it)[0], tf.constant([1])),
            r"a row for each example .* \(9, 6\), \(1,\)",
        ),
        (lambda it: examples(it * 0), "no rows for a whole batch"),
    ],
    ids=["one label for many rows", "no rows"],
)
def test_rows_that_do_not_fit_are_refused(shared_cluster, load, message):
    model = classifier()
    before = bytes_of(model)
    with pytest.raises(ValueError, match=message):
        shared_cluster.fit(model, RANGES, batch_size=4, load=load, **LOOP)
    assert bytes_of(model) == before
