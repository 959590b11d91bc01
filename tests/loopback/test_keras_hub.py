"""keras-hub's pretrained tasks, on raw inputs, against their local results.

`hack/test-keras-hub` runs this file, as keras-hub needs a newer TensorFlow than the other tests.
"""

import logging

import keras
import keras_hub
import numpy as np
import pytest
from support.models import state_of

TEXTS = [
    "A fine film, and far too short.",
    "Dull.",
    "I would gladly see it again tomorrow, and then once more with my whole family.",
    "The plot makes no sense, and nobody in it can act.",
    "Wonderful!",
    "Two hours that I will never get back.",
    "It starts slowly, but the ending is worth the wait.",
    "Not good.",
    "Who let this happen?",
    "Warm, funny and wise.",
]
# Each image is a pattern of its own under some noise, without which pooling would meet ties.
WAVES = np.random.default_rng(0).uniform(0, 0.4, (10, 2, 1, 1, 3))
GRID = np.mgrid[:96, :96][..., None]
NOISE = np.random.default_rng(1).uniform(-38, 38, (10, 96, 96, 3))
IMAGES = (127 + 88 * np.sin((WAVES * GRID).sum(1)) + NOISE).astype("uint8")


def distilbert():
    preset = "hf://distilbert/distilbert-base-uncased"
    model = keras_hub.models.TextClassifier.from_preset(preset, num_classes=2)
    model.preprocessor.sequence_length = 24
    return model


def resnet():
    return keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k", num_classes=4)


def gap(found, expected):
    pairs = zip(found, expected, strict=True)
    return max(np.max(np.abs(np.subtract(a, b))) / max(1, np.max(np.abs(b))) for a, b in pairs)


def flat(arrays):
    return np.concatenate([np.ravel(it) for it in arrays], dtype="float64")


# The rate is low for ResNet, as BatchNormalization on six images magnifies rounding. Even so,
# Keras' own update changes by 0.8% if its first weights are one bit off.
@pytest.mark.parametrize(
    ("load", "rate", "x", "y"),
    [
        (distilbert, 1e-2, TEXTS, [1, 0, 1, 0, 1, 0, 1, 0, 0, 1]),
        (resnet, 1e-5, IMAGES, np.arange(10) % 4),
    ],
    ids=["DistilBERT", "ResNet-18"],
)
def test_it_is_cut_and_fine_tunes_and_predicts_as_it_does_locally(
    shared_cluster, still_alive, caplog, load, rate, x, y
):
    def results(cluster):
        def call(method, *args, **options):
            if cluster:
                return getattr(cluster, method)(model, *args, batch_size=6, verbose=0, **options)
            return getattr(model, method)(*args, batch_size=6, verbose=0, **options)

        still_alive(900)
        keras.utils.set_random_seed(1)
        model = load()
        model.compile(keras.optimizers.SGD(rate))
        start = flat(model.trainable_weights)
        history = call("fit", x, y, epochs=2, shuffle=False).history
        outputs = [*history.values(), call("evaluate", x, y), call("predict", x)]
        return outputs, state_of(model), flat(model.trainable_weights) - start

    def requests():
        workers = [shared_cluster.operator.workers["worker", it] for it in (0, 1)]
        return np.array([it.metric("tensor_worker_requests_total") for it in workers])

    expected, before = results(None), requests()
    with caplog.at_level(logging.INFO, "tensor_operator"):
        found = results(shared_cluster)
    said = [it.message for it in caplog.records if " step of " in it.message]
    assert said and all(it.endswith("is cut into 4 shards") for it in said), said
    assert min(requests() - before) > 200  # Each weight and each gradient is one.
    outputs, weights = gap(found[0], expected[0]), gap(found[1], expected[1])
    update = np.linalg.norm(found[2] - expected[2]) / np.linalg.norm(expected[2])
    print(f"outputs differ by {outputs:.1e}, weights by {weights:.1e}, the update by {update:.1e}")
    assert outputs < 1e-4 and weights < 1e-5 and update < 2e-2
