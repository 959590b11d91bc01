"""keras-hub's pretrained tasks, on raw inputs, against their local results.

`hack/test-keras-hub` runs this file, as keras-hub needs a newer TensorFlow than the other tests have.
"""

import logging

import keras
import keras_hub
import numpy as np
import pytest
from models import state_of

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
# Each image is a smooth pattern of its own, as noise would look all alike to a trained network.
WAVES = np.random.default_rng(0).uniform(0, 0.4, (10, 2, 1, 1, 3))
GRID = np.mgrid[:96, :96][..., None]
IMAGES = (127 + 127 * np.sin((WAVES * GRID).sum(1))).astype("uint8")


def distilbert():
    preset = "hf://distilbert/distilbert-base-uncased"
    model = keras_hub.models.TextClassifier.from_preset(preset, num_classes=2)
    model.preprocessor.sequence_length = 24
    return model


def resnet():
    return keras_hub.models.ImageClassifier.from_preset("hf://timm/resnet18.a1_in1k", num_classes=4)


@pytest.mark.filterwarnings("ignore:model.fit runs")
@pytest.mark.parametrize(
    ("load", "x", "y"),
    [(distilbert, TEXTS, [1, 0, 1, 0, 1, 0, 1, 0, 0, 1]), (resnet, IMAGES, np.arange(10) % 4)],
    ids=["DistilBERT", "ResNet-18"],
)
def test_it_is_cut_and_fine_tunes_and_predicts_as_it_does_locally(
    steady_cluster, still_alive, caplog, load, x, y
):
    def results(cluster):
        def call(method, *args, **options):
            if cluster:
                return getattr(cluster, method)(model, *args, batch_size=6, verbose=0, **options)
            return getattr(model, method)(*args, batch_size=6, verbose=0, **options)

        still_alive(900)
        keras.utils.set_random_seed(1)
        model = load()
        model.compile(keras.optimizers.SGD(1e-3, 0.9))
        start = model.get_weights()
        history = call("fit", x, y, epochs=2, shuffle=False).history
        return start, [
            *history.values(),
            call("evaluate", x, y),
            call("predict", x),
            *state_of(model),
        ]

    def requests():
        workers = [steady_cluster.operator.workers["worker", it] for it in (0, 1)]
        return np.array([it.metric("tensor_worker_requests_total") for it in workers])

    start, expected = results(None)
    before = requests()
    with caplog.at_level(logging.INFO, "tensor_operator"):
        _, found = results(steady_cluster)
    said = [it.message for it in caplog.records if " step of " in it.message]
    assert said and all(it.endswith("is cut into 4 shards") for it in said), said
    assert min(requests() - before) > 4 * len(start)
    gaps = [
        np.max(np.abs(np.subtract(a, b))) / max(1, np.max(np.abs(b)))
        for a, b in zip(found, expected, strict=True)
    ]
    print(f"logs and predictions differ by {max(gaps[:4]):.1e}, and weights by {max(gaps[4:]):.1e}")
    assert max(gaps) < 1e-5
