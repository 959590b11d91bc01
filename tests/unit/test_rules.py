"""Every rule for cutting an op, against TensorFlow's own kernels, in this process.

A batch here has three rows, and nearly every dimension is a multiple of three. So any axis of an
example can stand for the batch's, and every way that the table gives for it is tried.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from tensor_operator._graph import rules
from tensor_operator._graph.builder import Builder
from tensor_operator._graph.cutting import Wiring
from tensor_operator._graph.node_info import NodeInfo
from tensor_operator._graph.owners import write
from tensor_operator._graph.planning import plan_for
from tensor_operator._graph.private import op_definition
from tensor_operator._graph.shards import Shards
from tensor_operator._graph.tracing import program_of
from tensor_operator._keras.backend import _mean_of_shard
from tensor_operator._transport.resources import resource_for
from tensorflow.compiler.tf2xla.python import xla

ROWS, COUNTS = 3, [1, 2]
raw = tf.raw_ops


def real(*shape, low=-2, high=2, dtype="float32"):
    return lambda random: random.uniform(low, high, shape).astype(dtype)


def whole(*shape, below=3):
    return lambda random: random.integers(below, size=shape, dtype="int32")


def truth(*shape):
    return lambda random: random.random(shape) < 0.5


def text(*shape):
    return lambda random: random.integers(50, size=shape).astype(bytes).astype(object)


def complex_(*shape):
    return lambda random: (real(*shape)(random) + 1j * real(*shape)(random)).astype("complex64")


def elementwise(op):
    """Examples for an op, with its inputs in the order and of the types that its definition has."""
    names = [it.name for it in op_definition(op).input_arg]
    make = partial(real, low=0.1, high=0.9)
    if op.startswith(("Bitwise", "Invert")) or op.endswith("Shift"):
        make = partial(whole, below=9)
    elif op.startswith("Logical"):
        make = truth
    elif op.startswith(("String", "StaticRegex")):
        make = text
    elif op in ("Angle", "ComplexAbs", "Conj", "Imag", "Real"):
        make = complex_
    elif op in ("Acosh", "Lgamma"):
        make = partial(real, low=1, high=3)
    options = {
        "Bucketize": {"boundaries": [0.3, 0.6]},
        "Cast": {"DstT": tf.float64},
        "CheckNumerics": {"message": ""},
        "EnsureShape": {"shape": [3, 6]},
        "StaticRegexReplace": {"pattern": "1", "rewrite": "x"},
        "StringToHashBucketFast": {"num_buckets": 99},
        "StringToHashBucketStrong": {"num_buckets": 99, "key": [1, 2]},
    }.get(op, {})

    def call(*inputs):
        return getattr(raw, op)(**dict(zip(names, inputs, strict=True)), **options)

    examples = [(call, *[make(3, 6)] * len(names))]
    if len(names) == 2 and not op.endswith("Grad") and op != "ApproximateEqual":
        examples.append((call, make(3, 1, 6), make(3, 1)))
    return examples


def gradient(function, at=0):
    """The gradient of a function's result, weighted by the last input, as a step computes it."""

    def call(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs[at])
            result = function(*inputs[:-1])
        return tape.gradient(result, inputs[at], inputs[-1])

    return call


def reduction(op, make=real):
    return [
        (lambda x, it=it: getattr(raw, op)(input=x, axis=it[0], keep_dims=it[1]), make(3, 6, 3))
        for it in [([1], False), ([0, -1], True), ([0, 1, 2], False)]
    ]


def with_gradients(names, function, inputs, result):
    """Examples for an op, and then for the op of each of its inputs' gradients."""
    calls = [(function, *inputs)]
    calls += [(gradient(function, at), *inputs, result) for at in range(len(inputs))]
    return {name: [call] for name, call in zip(names.split(), calls, strict=True)}


def resize(method):
    return lambda x: tf.image.resize(x, [6, 6], method)


def table_of_numbers():
    entries = tf.lookup.KeyValueTensorInitializer([0, 1], [5.0, 7.0])
    return tf.lookup.StaticHashTable(entries, -1.0)


IMAGES, VOLUMES, CUBE = real(3, 6, 6, 3), real(3, 3, 3, 3, 3), real(3, 6, 9)
EMBEDDINGS, NUMBERS = tf.Variable(np.arange(18.0).reshape(3, 6)), table_of_numbers()
PADDING = [[0, 0], [1, 2], [0, 0]]
SLICES = [
    lambda x: x[:, 1:4],
    lambda x: x[..., 0, None, :],
    lambda x: x[None, :3, ::-1],
    lambda x: x[1, :, ::3],
]


def random_op(op, dtype, counter):
    seeds = {"key": tf.constant([7], tf.uint64), "counter": tf.constant([counter, 5], tf.uint64)}
    return (lambda: getattr(raw, op)(shape=[3, 7], **seeds, alg=1, dtype=dtype),)


# Each example is a function that uses the op, and a maker for each of that function's inputs.
EXAMPLES = {
    **{op: elementwise(op) for op in rules.ELEMENTWISE if op not in ("AddN", "Identity")},
    "AddN": [(lambda a, b: raw.AddN(inputs=[a, b]), CUBE, CUBE)],
    "Identity": [(lambda x: after(tf.no_op(), x), CUBE)],
    "ClipByValue": [(lambda x: raw.ClipByValue(t=x, clip_value_min=0.0, clip_value_max=1.0), CUBE)],
    "SelectV2": [(tf.where, truth(3, 1, 9), CUBE, real(6, 1))],
    "Select": [(tf.compat.v1.where, it, CUBE, CUBE) for it in (truth(3), truth(3, 6, 9), truth())],
    "Bitcast": [
        (lambda x: tf.bitcast(x, tf.int32), CUBE),
        (lambda x: tf.bitcast(x, tf.uint8), CUBE),
        (lambda x: tf.bitcast(x, tf.int64), real(3, 6, 2)),
    ],
    "BiasAdd": [
        (lambda x, b: raw.BiasAdd(value=x, bias=b), CUBE, real(9)),
        (lambda x, b: raw.BiasAdd(value=x, bias=b, data_format="NCHW"), CUBE, real(6)),
    ],
    "BiasAddGrad": [
        (lambda x, it=it: raw.BiasAddGrad(out_backprop=x, data_format=it), CUBE)
        for it in ("NHWC", "NCHW")
    ],
    **{op: reduction(op) for op in ("Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm")},
    **{op: reduction(op, truth) for op in ("All", "Any")},
    "ArgMax": [(lambda x: tf.argmax(x, 1), CUBE)],
    "ArgMin": [(lambda x: tf.argmin(x, -1), CUBE)],
    "L2Loss": [(tf.nn.l2_loss, CUBE)],
    "UnsortedSegmentSum": [(lambda x, i: tf.math.unsorted_segment_sum(x, i, 3), CUBE, whole(3, 6))],
    "ScatterNd": [(lambda i, x: tf.scatter_nd(i, x, [3, 3, 9]), whole(3, 6, 2), CUBE)],
    "MatMul": [
        (tf.matmul, real(3, 6), real(6, 9)),
        (lambda a, b: tf.matmul(a, b, True, True), real(6, 3), real(9, 6)),
    ],
    "BatchMatMulV2": [
        (tf.matmul, real(3, 1, 3, 6), real(6, 6, 9)),
        (lambda a, b: tf.matmul(a, b, adjoint_a=True, adjoint_b=True), real(3, 6, 3), real(9, 6)),
    ],
    "BatchMatMulV3": [(lambda a, b: raw.BatchMatMulV3(x=a, y=b, Tout=a.dtype), CUBE, real(9, 3))],
    "Einsum": [
        (lambda *it, equation=equation: raw.Einsum(inputs=it, equation=equation), *inputs)
        for equation, *inputs in [
            ("abc,cd->dab", CUBE, real(9, 3)),
            ("...c,...c->...", CUBE, real(1, 9)),
            ("aab->ab", real(3, 3, 6)),
            ("ab,c->b", real(3, 6), real(9)),
        ]
    ],
    **with_gradients(
        "Conv2D Conv2DBackpropInput Conv2DBackpropFilter",
        lambda x, k: tf.nn.conv2d(x, k, 1, "SAME"),
        [IMAGES, real(3, 3, 3, 3)],
        IMAGES,
    ),
    **with_gradients(
        "Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2",
        lambda x, k: tf.nn.conv3d(x, k, [1] * 5, "SAME"),
        [VOLUMES, VOLUMES],
        VOLUMES,
    ),
    **with_gradients(
        "DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput"
        " DepthwiseConv2dNativeBackpropFilter",
        lambda x, k: tf.nn.depthwise_conv2d(x, k, [1] * 4, "SAME"),
        [IMAGES, real(3, 3, 3, 1)],
        IMAGES,
    ),
    **{
        op: example
        for names, function, maker in [
            ("MaxPool MaxPoolGrad", lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"), IMAGES),
            ("AvgPool AvgPoolGrad", lambda x: tf.nn.avg_pool2d(x, 2, 1, "SAME"), IMAGES),
            ("MaxPool3D MaxPool3DGrad", lambda x: tf.nn.max_pool3d(x, 2, 1, "SAME"), VOLUMES),
            ("AvgPool3D AvgPool3DGrad", lambda x: tf.nn.avg_pool3d(x, 2, 1, "SAME"), VOLUMES),
            ("LRN LRNGrad", tf.nn.local_response_normalization, IMAGES),
        ]
        for op, example in with_gradients(names, function, [maker], maker).items()
    },
    **{
        op: example
        for name, method in [
            ("ResizeBilinear", "bilinear"),
            ("ResizeBicubic", "bicubic"),
            ("ResizeNearestNeighbor", "nearest"),
        ]
        for op, example in with_gradients(
            f"{name} {name}Grad", resize(method), [real(3, 3, 3, 3)], IMAGES
        ).items()
    },
    "ExtractImagePatches": [
        (lambda x: tf.image.extract_patches(x, [1, 2, 2, 1], [1] * 4, [1] * 4, "SAME"), IMAGES)
    ],
    "DepthToSpace": [(lambda x: tf.nn.depth_to_space(x, 3), real(3, 3, 3, 9))],
    "SpaceToDepth": [(lambda x: tf.nn.space_to_depth(x, 3), IMAGES)],
    "ImageProjectiveTransformV3": [
        (
            lambda x, transforms: raw.ImageProjectiveTransformV3(
                images=x,
                transforms=transforms + tf.constant([1.0, 0, 0, 0, 1, 0, 0, 0]),
                output_shape=[6, 6],
                fill_value=0.0,
                interpolation="BILINEAR",
            ),
            IMAGES,
            real(it, 8, low=0, high=0.1),
        )
        for it in (3, 1)
    ],
    "AdjustContrastv2": [(lambda x: tf.image.adjust_contrast(x, 2), real(3, 6, 3, 3, 3))],
    "RGBToHSV": [(tf.image.rgb_to_hsv, real(3, 6, 3, low=0, high=1))],
    "HSVToRGB": [(tf.image.hsv_to_rgb, real(3, 6, 3, low=0, high=1))],
    "Softmax": [(tf.nn.softmax, CUBE)],
    "LogSoftmax": [(tf.nn.log_softmax, CUBE)],
    "TopKV2": [(lambda x: tf.math.top_k(x, 3), CUBE)],
    "InTopKV2": [(lambda x, i: tf.math.in_top_k(i, x, 1), real(6, 3), whole(6))],
    "SoftmaxCrossEntropyWithLogits": [
        (lambda x, y: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y), real(6, 3), it)
        for it in (real(6, 3), real(1, 3))
    ],
    "SparseSoftmaxCrossEntropyWithLogits": [
        (tf.nn.sparse_softmax_cross_entropy_with_logits, whole(6), real(6, 3))
    ],
    **{
        op: [(getattr(tf.signal, op.lower()), complex_(3, 6, 3))] for op in ("FFT", "IFFT", "IRFFT")
    },
    **{op: [(getattr(tf.signal, op.lower()), complex_(3, 6, 3))] for op in ("FFT2D", "IFFT2D")},
    "RFFT": [(tf.signal.rfft, real(3, 6, 4))],
    "MatrixBandPart": [(lambda x: tf.linalg.band_part(x, 1, 0), CUBE)],
    "MatrixInverse": [(lambda x: tf.linalg.inv(x + 9 * tf.eye(3)), real(6, 3, 3))],
    "Cumsum": [(lambda x: tf.cumsum(x, 1), CUBE), (lambda x: tf.cumsum(x, 0), CUBE)],
    "Cumprod": [(lambda x: tf.math.cumprod(x, -1), CUBE)],
    "CumulativeLogsumexp": [(lambda x: tf.math.cumulative_logsumexp(x, 1), CUBE)],
    "ReverseV2": [(lambda x: tf.reverse(x, [0, -1]), CUBE)],
    "Roll": [(lambda x: tf.roll(x, [1, 2], [0, -1]), CUBE)],
    "Reshape": [
        (lambda x, it=it: tf.reshape(x, it), CUBE)
        for it in (
            [3, 54],
            [-1, 9],
            [18, -1],
            [3, 18, 3],
            [1, 3, 3, 18],
            [6, 3, 9],
            [-1],
            [9, 6, 3],
        )
    ],
    "Transpose": [(lambda x: tf.transpose(x, [1, 2, 0]), CUBE)],
    "ExpandDims": [(lambda x, it=it: tf.expand_dims(x, it), CUBE) for it in (0, 2, -1, -3)],
    "Squeeze": [(lambda x: tf.squeeze(x, [0, -2]), real(1, 3, 1, 6))],
    "Pack": [(lambda *x, it=it: tf.stack(x, it), CUBE, CUBE, CUBE) for it in (0, 1, -1)],
    "Unpack": [(lambda x, it=it: tf.unstack(x, axis=it), real(3, 3, 3)) for it in (0, -2)],
    "OneHot": [(lambda i, it=it: tf.one_hot(i, 3, axis=it), whole(3, 6)) for it in (-1, 0, 1)],
    "ConcatV2": [(lambda *x, it=it: tf.concat(x, it), CUBE, CUBE) for it in (0, -1)],
    "Split": [(lambda x: tf.split(x, 2, 1), CUBE)],
    "SplitV": [(lambda x: tf.split(x, [3, 6], -1), CUBE)],
    "Pad": [(lambda x: tf.pad(x, PADDING), CUBE)],
    "PadV2": [(lambda x: tf.pad(x, PADDING, constant_values=4), CUBE)],
    **with_gradients(
        "MirrorPad MirrorPadGrad", lambda x: tf.pad(x, PADDING, "REFLECT"), [CUBE], real(3, 9, 9)
    ),
    "Slice": [
        (lambda x: tf.slice(x, [0, 0, 3], [3, -1, -1]), CUBE),
        (lambda x: tf.slice(x, [0, 0, 0], [-1, 3, 9]), CUBE),
    ],
    "StridedSlice": [(it, CUBE) for it in SLICES],
    "StridedSliceGrad": [
        (gradient(it), CUBE, real(*it(np.zeros((3, 6, 9))).shape)) for it in SLICES
    ],
    "GatherV2": [
        (lambda x, i: tf.gather(x, i), CUBE, whole(6, 3)),
        (lambda x, i: tf.gather(x, i, axis=1), CUBE, whole()),
        (lambda x, i: tf.gather(x, i, axis=-1, batch_dims=1), CUBE, whole(3, 3, 6)),
    ],
    "GatherNd": [(tf.gather_nd, CUBE, whole(3, 6, 2))],
    "ResourceGather": [(lambda i: EMBEDDINGS.sparse_read(i), whole(3, 6))],
    "LookupTableFindV2": [(NUMBERS.lookup, whole(3, 6))],
    "Fill": [(lambda x: tf.fill([3, 6], x), real())],
    "BroadcastTo": [(lambda x: tf.broadcast_to(x, [3, 6, 9]), real(6, 1))],
    "Tile": [(lambda x: tf.tile(x, [1, 3, 3]), real(3, 1, 3))],
    **{
        # The last counter's low half overflows within the batch.
        op: [
            random_op(op, *it)
            for it in [(tf.float32, 0), (tf.float64, 9), (tf.half, 1), (tf.float32, 2**64 - 1)]
        ]
        for op in rules.RANDOM
    },
}


def after(earlier, x):
    with tf.control_dependencies([earlier]):
        return tf.identity(x)


class Case:
    """One node of an example's trace, which is run whole or by any one way."""

    def __init__(self, op, function, *makers):
        self.makers = makers
        self.arrays = self.draw(0)
        traced = tf.function(lambda rows, *inputs: function(*inputs), autograph=False)
        specs = [tf.TensorSpec(np.shape(it), tf.constant(it).dtype) for it in self.arrays]
        self.program = program_of(traced.get_concrete_function(tf.TensorSpec([ROWS]), *specs))
        self.node = [it for it in self.program.nodes if it.op == op][-1]
        self.program.results[:] = self.node.outputs
        known = plan_for(self.program, [0]).known
        inputs, results = (
            [known[it] for it in each] for each in (self.node.inputs, self.node.outputs)
        )
        info = NodeInfo(
            self.node, [it.dimensions for it in inputs], [it.value for it in inputs], ROWS
        )
        shapes = [it.dimensions for it in results]
        self.ways = [it for it in rules.ways_of(info) if it.divides_evenly(info, shapes)]

    def draw(self, seed):
        random = np.random.default_rng(seed)
        return [np.asarray(make(random)) for make in self.makers]

    def runner(self, way=None):
        """A function that runs the example, with any of the node's inputs replaced."""
        build, plan = Builder(), plan_for(self.program, [0]) if way else None
        if way:
            plan.cut, plan.repeated, plan.fillers = {self.node.name: way}, set(), {}
            plan.known = {
                tensor: replace(it, layout=way.output if tensor in self.node.outputs else None)
                for tensor, it in plan.known.items()
            }
        inputs = [
            build.add("Placeholder", [], "", dtype=it.dtypes[0]) for it in self.program.inputs
        ]
        resources = {it: resource_for(it) for it in self.program.captures}
        uploads = []
        for it in resources.values():
            values = [
                build.constant(*pair, "") for pair in zip(it.contents, it.dtypes, strict=True)
            ]
            uploads.append(it.writer(build, "", it.name, values))
        shards = Shards(
            build, [""] * (2 if way else 1), lambda _: build.constant(COUNTS, tf.int32, "")
        )
        wiring = Wiring([[it] for it in inputs], None, lambda it, _: resources[it].used(build, ""))
        results = write(build, self.program, plan, shards, wiring).results
        definition = build.take([*uploads, *(it.node for it in inputs + results)])
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(definition, name="")
        session = tf.compat.v1.Session(graph=graph, config=UNOPTIMISED)
        session.run(uploads)
        name = next(
            (it.name for it in definition.node if it.name.startswith(self.node.name + "_")), ""
        )
        self.operands = name and list(graph.get_operation_by_name(name).inputs)

        def run(operands=None):
            feeds = dict(zip(map(str, inputs[1:]), self.arrays, strict=True))
            return session.run(list(map(str, results)), feeds | (operands or {}))

        run.read = lambda tensor, arrays: session.run(
            tensor, dict(zip(map(str, inputs[1:]), arrays, strict=True))
        )
        return run


UNOPTIMISED = tf.compat.v1.ConfigProto()
UNOPTIMISED.graph_options.rewrite_options.disable_meta_optimizer = True
UNOPTIMISED.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0


def assert_same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if np.issubdtype(found.dtype, np.inexact):
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)
    else:
        np.testing.assert_array_equal(found, expected)


def check_rows_stay_apart(case, way):
    """Changes one row of each input that is cut, and watches the results' other rows."""
    run = case.runner()
    for row in range(ROWS):
        changed = {}
        for at, axis in way.inputs.items():
            operand = case.operands[at]
            old, new = (
                np.split(run.read(operand, it), ROWS, axis) for it in (case.arrays, case.draw(1))
            )
            changed[operand.name] = np.concatenate([*old[:row], new[row], *old[row + 1 :]], axis)
        for before, now in zip(run(), run(changed), strict=True):
            for other in set(range(ROWS)) - {row}:
                assert_same(*(np.split(it, ROWS, way.output)[other] for it in (now, before)))


def check(op, example):
    case = Case(op, *example)
    expected = case.runner()()
    for way in case.ways:
        for found, wanted in zip(case.runner(way)(), expected, strict=True):
            assert_same(np.asarray(found), np.asarray(wanted))
        if isinstance(way.output, int):
            check_rows_stay_apart(case, way)
    return len(case.ways)


@pytest.mark.parametrize("op", sorted(rules.RULES.keys() - {"PartitionedCall"}))
def test_an_op_keeps_rows_apart_and_its_pieces_make_up_its_result(op):
    assert sum(check(op, example) for example in EXAMPLES[op]) > 0


@pytest.mark.parametrize("op", ["Cumsum", "Softmax", "ReverseV2", "MatrixInverse"])
def test_an_op_that_is_wrongly_called_elementwise_is_caught(op, monkeypatch):
    monkeypatch.setitem(rules.RULES, op, lambda it: rules._broadcasting(it, [0]))
    case = Case(op, *EXAMPLES[op][0])
    with pytest.raises(AssertionError):
        for way in case.ways:
            check_rows_stay_apart(case, way)


@pytest.mark.parametrize("op", sorted(rules.LINEAR))
def test_an_op_that_is_called_linear_gives_the_sum_of_its_results_for_a_sum(op):
    case = Case(op, *EXAMPLES[op][0])
    run = case.runner()
    operands = [case.operands[at] for at in rules.linear_inputs(case.node)]
    a, b = ({it.name: run.read(it, case.draw(seed)) for it in operands} for seed in (1, 2))
    assert_same(run({name: a[name] + b[name] for name in a})[0], run(a)[0] + run(b)[0])
    assert not np.allclose(run(a)[0], run(b)[0])


def test_a_cast_to_integers_is_not_linear():
    assert not rules.linear_inputs(Case("Cast", lambda x: tf.cast(x, tf.int32), CUBE).node)


def test_the_one_call_that_is_cut_gives_each_row_its_shards_mean():
    case = Case("PartitionedCall", _mean_of_shard, real(3, 6))
    (rows,), (way,) = case.arrays, case.ways
    assert_same(case.runner(way)()[0], np.stack([rows[0], *[rows[1:].mean(0)] * 2]))
    assert not Case("PartitionedCall", xla_only, CUBE).ways


@tf.function(jit_compile=True)
def xla_only(x):
    return xla.dynamic_update_slice(x, x[:1], [1, 0, 0])
