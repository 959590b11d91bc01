"""Models from a grammar, on real workers, against Keras' own `fit`, `evaluate` and `predict`."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from support import grammar
from support.models import ON_JAX, state_of
from tensor_operator._graph import rules

TOLERANCE = 1e-5
SEEDS = [
    pytest.param(seed, marks=[pytest.mark.full] * (seed >= (3 if ON_JAX else 6)))
    for seed in range(500)
]
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* mask")


def outcome(sample, cluster=None):
    """Every number that training, evaluating and predicting give, in one vector."""

    def method(name):
        if cluster is None:
            return getattr(sample.model, name)
        return partial(getattr(cluster, name), sample.model, shards=sample.shards)

    rows = {key: it for key, it in sample.data.items() if key in ("x", "batch_size")}
    history = method("fit")(**sample.data, epochs=2, shuffle=False, verbose=0).history
    scores = method("evaluate")(**sample.data, verbose=0, return_dict=True)
    predictions = method("predict")(**rows, verbose=0)
    results = [history, scores, predictions, state_of(sample.model)]
    return np.concatenate([np.ravel(it) for it in tf.nest.flatten(results, expand_composites=True)])


def distance(found, expected):
    assert found.shape == expected.shape and np.isfinite(expected).all()
    return np.max(np.abs(found - expected) / np.maximum(1, np.abs(expected)))


def check(cluster, make):
    expected, sample = outcome(make()), make()
    gap = distance(outcome(sample, cluster), expected)
    print(f"{gap:.1e} from Keras, with {sample.parts}")
    if not gap < TOLERANCE:
        # Some models magnify rounding. Keras' own result shows how much, for weights a bit off.
        rounding = distance(outcome(make(noise=np.finfo("float32").eps)), expected)
        assert gap < min(10 * rounding, 100 * TOLERANCE), sample.parts
    return sample


@pytest.mark.parametrize("seed", SEEDS)
def test_any_model_gives_what_keras_gives(shared_cluster, request, caplog, seed):
    if seed % 2:
        request.getfixturevalue("fine_slices")
    sample = check(shared_cluster, partial(grammar.sample, seed))
    if not sample.mixes:
        assert not [it.message for it in caplog.records if it.name == "tensor_operator"]


@pytest.mark.parametrize(
    ("op", "block"),
    [
        ("Cumsum", "a running sum of rows"),
        # On JAX, a softmax is made of simpler ops, so this op's rule is never used.
        pytest.param(
            "Softmax", "a softmax over rows", marks=[pytest.mark.full, pytest.mark.tensorflow]
        ),
        pytest.param("ReverseV2", "rows reversed", marks=pytest.mark.full),
    ],
)
def test_calling_one_mixing_op_row_wise_is_caught(shared_cluster, monkeypatch, op, block):
    monkeypatch.setitem(rules.RULES, op, lambda it: rules._broadcasting(it, [0]))
    with pytest.raises(AssertionError, match=r"assert np\.float64"):
        check(shared_cluster, partial(grammar.sample, 0, forced=block))
