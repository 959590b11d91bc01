"""What `tf.random` draws on the workers, in `map` and within a model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support.functions import values
from support.models import TARGETS, X, bytes_of, stack

ITEMS = 60


@pytest.fixture(autouse=True)
def no_seed_afterwards():
    yield
    tf.random.set_seed(None)


@tf.function
def inner():
    return tf.random.normal([2])


def in_a_loop(_):
    def row(_):
        return tf.map_fn(lambda _: tf.random.uniform([]), tf.zeros(3))

    return tf.map_fn(row, tf.zeros(3))


def in_a_branch(item):
    return tf.cond(item % 2 == 0, inner, lambda: tf.random.uniform([2]))


def a_box(_):
    return tf.image.sample_distorted_bounding_box([9999, 9999, 3], [[[0.4, 0.4, 0.6, 0.6]]], 1)[0]


# Each gives numbers that are all different, but for the rows of the last four, which differ whole.
DRAWS = {
    "uniform": lambda _: tf.random.uniform([3], dtype=tf.float64),
    "integers": lambda _: tf.random.uniform([3], 5, 2**60, tf.int64),
    "truncated": lambda _: tf.random.truncated_normal([3], dtype=tf.float64),
    "gamma": lambda _: tf.random.gamma([2], [1.0, 2.0, 3.0], dtype=tf.float64),
    "a call": lambda _: inner(),
    "a loop": in_a_loop,
    "a branch": in_a_branch,
    "shuffle": lambda _: tf.random.shuffle(tf.range(20)),
    "categorical": lambda _: tf.random.categorical(tf.zeros([2, 50]), 5),
    "poisson": lambda _: tf.random.poisson([4], [100.0, 200.0]),
    "a box": a_box,
}


@pytest.mark.parametrize("name", DRAWS)
def test_with_a_seed_an_items_draws_are_its_own_on_any_task(shared_cluster, name):
    def drawn(job, seed=7):
        tf.random.set_seed(seed)
        function = tf.function(DRAWS[name], autograph=False)
        return np.array(values(shared_cluster.map(function, range(ITEMS), job=job)))

    on_workers = drawn("worker")
    local = tf.function(DRAWS[name], autograph=False)(tf.constant(0))
    assert on_workers.shape == (ITEMS, *local.shape)
    np.testing.assert_array_equal(on_workers, drawn("ps"))
    each = on_workers.reshape(ITEMS if name in list(DRAWS)[-4:] else on_workers.size, -1)
    assert len(np.unique(each, axis=0)) == len(each)
    if name != "a call" and name != "a branch":  # `inner` keeps the seed of its first trace.
        assert not np.array_equal(on_workers, drawn("worker", seed=8))


def test_draws_have_their_distribution_and_go_on_from_one_map_to_the_next(shared_cluster):
    tf.random.set_seed(7)
    function = tf.function(lambda mean: tf.random.normal([50], mean))
    first, second = (np.array(values(shared_cluster.map(function, [3.0] * 200))) for _ in range(2))
    assert abs(first.mean() - 3) < 0.04 and abs(first.std() - 1) < 0.04
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.04
    tf.random.set_seed(7)
    np.testing.assert_array_equal(values(shared_cluster.map(function, [3.0] * 200)), first)


def test_two_ops_with_one_seed_draw_alike_and_a_variable_is_still_changed(shared_cluster):
    calls = tf.Variable(0)

    @tf.function
    def both(_, scale=1.0):
        calls.assign_add(1)
        return {it: scale * tf.random.uniform([], seed=3) for it in ("image", "mask")}

    results = [shared_cluster.submit(both, it, scale=2.0).result() for it in range(5)]
    assert all(it["image"] == it["mask"] for it in results)
    assert len({float(it["image"]) for it in results}) == int(calls) == 5


class Shaken(layers.Layer):
    """It adds noise, and keeps its last batch's."""

    def build(self, shape):
        self.last = self.add_weight([8, 8], "zeros", trainable=False)

    def call(self, x):
        noise = tf.random.normal(tf.shape(x))
        self.last.assign(noise)
        return x + noise


def test_an_op_that_cannot_take_a_key_is_named(shared_cluster):
    def sampled(x):
        classes = tf.zeros([1, 1], tf.int64)
        return x * tf.cast(tf.random.uniform_candidate_sampler(classes, 1, 8, False, 3)[0], x.dtype)

    model = stack(lambda: layers.Lambda(sampled, output_shape=(8,)))
    with pytest.warns(RuntimeWarning, match="the op UniformCandidateSampler draws from"):
        shared_cluster.fit(model, X, TARGETS, verbose=0)


def test_a_models_draws_differ_by_row_and_step_and_not_by_shards(shared_cluster):
    def trained(shards):
        model, seen = stack(Shaken), []
        note = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: seen.append(model.layers[1].last.numpy())
        )
        for _ in range(2):
            options = {"shards": shards, "shuffle": False, "verbose": 0, "callbacks": [note]}
            shared_cluster.fit(model, X[:24], TARGETS[:24], 8, **options)
        return np.array(seen), bytes_of(model)

    noise, weights = trained(4)
    assert len(np.unique(noise)) == noise.size == 6 * 8 * 8
    assert trained(4)[1] == weights
    for shards in (1, 3):
        np.testing.assert_array_equal(trained(shards)[0], noise)
