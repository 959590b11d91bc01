"""A worker gets the gradient of a strided 1x1 filter right, where oneDNN alone would not."""

import itertools
import re

import keras
import numpy as np
import pytest
import tensor_operator
import tensorflow as tf
from keras import layers
from support.models import assert_alike

RANDOM = np.random.default_rng(0)
# oneDNN has one faulty kernel for AVX2, and another for AVX-512.
pytestmark = pytest.mark.parametrize("isa", ["AVX2", "ALL"])


def connected(operator, isa):
    """This is no fixture, as `capfd` misses a process that a fixture has started."""
    operator.add("worker", 0, TF_ENABLE_ONEDNN_OPTS="1", ONEDNN_MAX_CPU_ISA=isa, ONEDNN_VERBOSE="1")
    return tensor_operator.connect("demo", gateway=operator.address)


def assert_no_faulty_kernel_ran(log):
    """What a buffer's overrun spoils is chance, so this reads oneDNN's own log of its kernels."""
    ran = re.findall(r"([^,]+),backward_weights,.*_(?:g\d+)?ic(\d+)oc", log)
    assert ran and not [it for it in ran if "jit_1x1" in it[0] and int(it[1]) < 16]


def whole_numbers(*shape):
    """Sums of their products are exact in any order."""
    return RANDOM.integers(-3, 4, shape).astype("float32")


def filter_gradient(op, strides, padding, data_format="NHWC"):
    last = data_format == "NHWC"
    given = {"padding": padding, "data_format": data_format}
    given["strides"] = [1, *strides, 1] if last else [1, 1, *strides]
    if padding not in ("SAME", "VALID"):
        given |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *padding, *padding, 0, 0]}

    @tf.function
    def compute(x, sizes, gradient):
        x, gradient = (it if last else tf.transpose(it, [0, 3, 1, 2]) for it in (x, gradient))
        return op(input=x, filter_sizes=sizes, out_backprop=gradient, **given)

    return compute


def test_every_layout_gives_the_exact_gradient(operator, isa, capfd):
    full, depthwise = (
        tf.raw_ops.Conv2DBackpropFilter,
        tf.raw_ops.DepthwiseConv2dNativeBackpropFilter,
    )
    paddings = ["VALID", "SAME", (0, 0), (1, 0), (0, 2)]
    kinds = [(full, *it) for it in itertools.product([(2, 2), (1, 2), (3, 1), (3, 2)], paddings)]
    with connected(operator, isa) as cluster:
        for op, strides, padding, *rest in [
            *kinds,
            *((full, it, "VALID", "NCHW") for it in [(2, 2), (1, 2)]),
            (depthwise, (2, 2), "VALID"),
        ]:
            compute = filter_gradient(op, strides, padding, *rest)
            edges = (0, 0) if isinstance(padding, str) else padding
            for size, channels in itertools.product(
                [4, 35, 36], [1] if op is depthwise else [3, 15, 16]
            ):
                x = whole_numbers(3, size, size, channels)
                seen = np.pad(x, [(0, 0), edges, edges, (0, 0)])[:, :: strides[0], :: strides[1]]
                gradient = whole_numbers(*seen.shape[:3], 20)
                found = cluster.submit(
                    compute, x, np.int32([1, 1, channels, 20]), gradient
                ).result()
                expected = np.einsum("nhwi,nhwo->io", seen, gradient)
                np.testing.assert_array_equal(
                    found[0, 0], expected, f"{strides} {padding} {x.shape}"
                )
    assert_no_faulty_kernel_ran(capfd.readouterr().out)


def test_fit_trains_it_like_a_dense_layer_on_the_pixels_that_it_sees(operator, isa, capfd):
    x, y = whole_numbers(8, 32, 32, 3), whole_numbers(8, 16, 16, 20)

    def trained(fit, layer, x):
        model = keras.Sequential([keras.Input(x.shape[1:]), layer])
        model.compile("sgd", "mse")
        fit(model, x, y, batch_size=8, epochs=3, verbose=0)
        return [it.squeeze() for it in model.get_weights()]

    with connected(operator, isa) as cluster:
        found = trained(cluster.fit, layers.Conv2D(20, 1, 2, kernel_initializer="ones"), x)
    dense = layers.Dense(20, kernel_initializer="ones")
    assert_alike(found, trained(keras.Model.fit, dense, x[:, ::2, ::2]))
    assert_no_faulty_kernel_ran(capfd.readouterr().out)
