"""How variables are cut into slices and shared out, for weights of any shapes."""

import math
import random

import keras
import pytest
import tensorflow as tf
from tensor_operator._graph import slices
from tensor_operator._graph.tracing import program_of

OPTIMIZERS = {
    "SGD": lambda: keras.optimizers.SGD(momentum=0.9, clipnorm=1),
    "AdamW": lambda: keras.optimizers.AdamW(global_clipnorm=1, use_ema=True),
    "RMSprop": keras.optimizers.RMSprop,
}


def update(optimizer, shapes):
    """The program of an optimizer's step, and the weights."""
    weights = [keras.Variable("zeros", it) for it in shapes]
    optimizer.build(weights)
    step = tf.function(lambda *it: optimizer.apply(it, weights), autograph=False)
    return program_of(step.get_concrete_function(*map(tf.TensorSpec, shapes))), weights


@pytest.mark.parametrize("seed", range(9))
def test_moments_lie_with_their_weights_and_no_worker_sends_over_2_5_times_those(seed):
    chance = random.Random(seed)
    shapes = [
        [*chance.choice([[], [1, 1], [3, 3]]), chance.randint(2, 700), 300] for _ in range(seed + 1)
    ]
    program, weights = update(list(OPTIMIZERS.values())[seed % 3](), [[300, 300], *shapes])
    by_handle = {id(it.handle): it for it in program.captures}
    captures = [by_handle[id(it.handle)] for it in weights]
    families = slices.families_of(program)
    assert sorted(len({*it.variables} & {*captures}) for it in families) == [1] * len(weights)
    for shards in (2, 4, 8, 16):
        chosen = slices.slicings_for(program, shards, {})
        assert all(len({chosen[it] for it in family.variables}) == 1 for family in families)
        for workers in [it for it in (2, 4, 8) if it <= shards]:
            owned = [0] * workers
            for capture, weight in zip(captures, weights, strict=True):
                slicing, length = chosen[capture], weight.shape[chosen[capture].axis]
                for rows, place in zip(slicing.ranges(), slicing.places(workers), strict=True):
                    assert range(length)[rows]
                    owned[place] += math.prod(weight.shape) * len(range(length)[rows]) // length
            total = sum(math.prod(it.shape) for it in weights)
            assert sum(owned) == total
            assert total - max(owned) + (workers - 1) * max(owned) <= 2.5 * total


def test_a_variable_that_a_branch_updates_stays_whole_on_the_first_worker():
    program, _ = update(keras.optimizers.SGD(gradient_accumulation_steps=2), [[1000, 1000]])
    written = [it for it in program.captures if it.is_written]
    chosen = slices.slicings_for(program, 4, {})
    assert len(written) >= 2 and {chosen[it] for it in written} == {slices.WHOLE}
