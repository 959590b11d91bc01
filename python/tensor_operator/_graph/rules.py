"""The ways in which each op can be cut, so that its results on the pieces make up its result.

Each way is a fact about one op, whatever the values. An op that is not listed has none, and gets
the whole batch. `tests/unit/test_rules.py` checks every op here against TensorFlow's kernel.
"""

import enum
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import tensorflow as tf

from .node_info import Axes, Dimensions, NodeInfo, UnknownError
from .nodes import Node
from .opaque import MEAN_OF_SHARD, NOISE, calls
from .shapes import SHAPE_INPUTS, reshaped, subscripts
from .sizes import Size, product


class Combine(enum.Enum):
    """How the pieces' results make up the whole, for an op that reduces the axis that is cut."""

    SUM = "AddV2"
    MEAN = "a sum, in which each piece counts by its share of the rows"
    PRODUCT = "Mul"
    MAXIMUM = "Maximum"
    MINIMUM = "Minimum"
    ALL = "LogicalAnd"
    ANY = "LogicalOr"
    SAME = "any one of them, as all are equal"


@dataclass(frozen=True)
class Way:
    """One way to cut an op. Every piece gets the whole of an input that it does not name."""

    inputs: Mapping[int, int]  # These inputs, by their place, are cut along these axes.
    output: int | Combine  # Every output is joined along this axis, or combined.
    # These inputs are shapes, in which a piece needs its own share of this element.
    sizes: Mapping[int, int] = field(default_factory=dict)
    parts: Container[int] = ()  # These inputs are sums, of which a piece gets its own summand.

    def layout_of(self, at: int) -> int | Combine | None:
        """How a piece needs an input: as a block along an axis, as a summand, or whole."""
        return Combine.SUM if at in self.parts else self.inputs.get(at)

    def fits(self, info: NodeInfo) -> bool:
        """Whether the inputs have the axes and the elements that it names."""
        has_axes = all(axis < info.rank(at) for at, axis in self.inputs.items())
        return has_axes and all(entry < info.sizes(at).size for at, entry in self.sizes.items())

    def ties(self, info: NodeInfo) -> list[tuple[int, Size]]:
        """The axis of the result that it cuts, with each size that an input has along that axis."""
        if isinstance(self.output, Combine) or info.node.op == "Reshape":
            return []
        return [(self.output, info.shape(at)[axis]) for at, axis in self.inputs.items()]

    def divides_evenly(self, info: NodeInfo, results: Sequence[Dimensions | None]) -> bool:
        """Whether each size that it shares out is known to divide among the rows."""
        sizes: list[Size] = [info.sizes(at).item(entry) for at, entry in self.sizes.items()]
        if isinstance(self.output, int):
            shapes = [it or () for it in results]
            sizes += [it[self.output] if it[self.output :] else None for it in shapes]
        return all(map(info.holds_rows, sizes))


Rule = Callable[[NodeInfo], Iterable[Way]]


def ways_of(info: NodeInfo) -> list[Way]:
    """The ways to cut a node, or none if too little is known of its inputs to be sure of them."""
    try:
        ways = list(RULES[info.node.op](info)) if info.node.op in RULES else []
        return [it for it in ways if it.fits(info)]
    except UnknownError:
        return []


def linear_inputs(node: Node) -> range:
    types = [*node.dtypes, *(tf.as_dtype(it.type) for it in node.attr.values() if it.type)]
    if node.op not in LINEAR or (node.op == "Cast" and not all(it.is_floating for it in types)):
        return range(0)
    return range(len(node.inputs))[LINEAR[node.op]]


def _aligned(info: NodeInfo, inputs: Iterable[int], from_end: int) -> dict[int, int]:
    """Each input's axis at that distance from its end, unless it is broadcast there."""
    axes = {at: info.rank(at) - from_end for at in inputs}
    return {at: axis for at, axis in axes.items() if axis >= 0 and info.shape(at)[axis] != 1}


def _broadcasting(info: NodeInfo, inputs: Sequence[int] = (), inner: int = 0) -> Iterator[Way]:
    """An op on each element, or on each block of the last `inner` axes."""
    inputs = inputs or range(len(info.node.inputs))
    rank = max(map(info.rank, inputs))
    return (Way(_aligned(info, inputs, rank - axis), axis) for axis in range(rank - inner))


def _along(info: NodeInfo, inputs: Sequence[int], but: Iterable[int]) -> Iterator[Way]:
    """An op that keeps these inputs' axes in their places, and works across those in `but`."""
    rank = info.rank(inputs[0])
    mixed = {it % rank for it in but}
    return (Way(dict.fromkeys(inputs, axis), axis) for axis in range(rank) if axis not in mixed)


def _leading(inner: int, *inputs: int) -> Rule:
    return lambda info: _along(info, inputs, range(-inner, 0))


def _by_example(*inputs: int, output: int | Combine = 0) -> Rule:
    """An op, such as a convolution, whose first axis counts examples."""

    def rule(info: NodeInfo) -> Iterator[Way]:
        at = SHAPE_INPUTS.get(info.node.op)
        windows = [info.node.attr[it] for it in ("ksize", "strides") if it in info.node.attr]
        if all(it.list.i[0] == 1 for it in windows):
            yield Way(dict.fromkeys(inputs, 0), output, {} if at is None else {at: 0})

    return rule


def _select(info: NodeInfo) -> Iterator[Way]:
    """The rule for Select, whose condition is a scalar, a value for each row, or one for each."""
    for axis in range(info.rank(1)):
        yield Way({1: axis, 2: axis} | ({0: axis} if axis < info.rank(0) else {}), axis)


def _channel(info: NodeInfo) -> int:
    return 1 if info.text("data_format") == "NCHW" else info.rank(0) - 1


def _bias_gradient(info: NodeInfo) -> Iterator[Way]:
    return (Way(way.inputs, Combine.SUM) for way in _along(info, [0], [_channel(info)]))


def _reduction(combine: Combine | None) -> Rule:
    def rule(info: NodeInfo) -> Iterator[Way]:
        rank, keep_alive, axes = info.rank(0), info.flag("keep_dims"), info.values[1]
        if not (isinstance(axes, Axes) and keep_alive):
            summed = frozenset(it % max(rank, 1) for it in info.integers(1))
            axes = Axes(summed, frozenset(range(rank)) - summed)
        for axis in sorted(axes.kept):
            yield Way(
                {0: axis}, axis if keep_alive else axis - sum(it < axis for it in axes.summed)
            )
        # A mean of integers is rounded.
        if combine and not (combine is Combine.MEAN and info.node.dtypes[0].is_integer):
            yield from (Way({0: axis}, combine) for axis in sorted(axes.summed))

    return rule


def _contraction(
    info: NodeInfo, inputs: Sequence[Sequence[str]], output: Sequence[str]
) -> list[Way]:
    """A sum of products, given a label for each axis as `einsum` has them."""
    ways = []
    for label in dict.fromkeys(it for labels in inputs for it in labels):
        if any(labels.count(label) > 1 for labels in [*inputs, output]):
            continue  # It is a diagonal.
        axes = {at: labels.index(label) for at, labels in enumerate(inputs) if label in labels}
        if label.startswith("..."):
            axes = {at: axis for at, axis in axes.items() if info.shape(at)[axis] != 1}
        ways.append(Way(axes, output.index(label) if label in output else Combine.SUM))
    return ways


def _ellipsis(count: int) -> list[str]:
    return [f"...{it}" for it in reversed(range(count))]


def _matrix_product(info: NodeInfo) -> list[Way]:
    a, b = (_ellipsis(info.rank(at) - 2) for at in (0, 1))
    first = "ki" if info.flag("transpose_a") or info.flag("adj_x") else "ik"
    second = "jk" if info.flag("transpose_b") or info.flag("adj_y") else "kj"
    return _contraction(info, [[*a, *first], [*b, *second]], [*max(a, b, key=len), *"ij"])


def _einsum(info: NodeInfo) -> list[Way]:
    def labels(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(_ellipsis(hidden) if dots else []), *after]

    terms, result = info.text("equation").split("->")
    hidden = [info.rank(at) - len(it.replace("...", "")) for at, it in enumerate(terms.split(","))]
    inputs = list(map(labels, terms.split(","), hidden))
    return _contraction(info, inputs, labels(result, max(hidden)))


def _reshape(info: NodeInfo) -> Iterator[Way]:
    """The rule for Reshape: a block stays one if as many elements lie on the axes before it."""
    old, new = info.shape(0), reshaped(info)
    for axis in (at for at, it in enumerate(old) if info.holds_rows(it)):
        for to in (at for at, it in enumerate(new) if info.holds_rows(it)):
            if product(old[:axis]) == product(new[:to]):
                yield Way({0: axis}, to, {} if info.sizes(1).flat[to] == -1 else {1: to})


def _transpose(info: NodeInfo) -> Iterator[Way]:
    return (Way({0: axis % info.rank(0)}, to) for to, axis in enumerate(info.integers(1)))


def _with_new_axis(info: NodeInfo, inputs: Iterable[int], new: int) -> Iterator[Way]:
    new %= info.rank(0) + 1
    return (Way(dict.fromkeys(inputs, it), it + (it >= new)) for it in range(info.rank(0)))


def _without_axes(info: NodeInfo, axes: Sequence[int]) -> Iterator[Way]:
    # A Squeeze that names no axis would also drop that of a piece with one row.
    gone = {it % info.rank(0) for it in axes}
    for axis in range(info.rank(0) if gone else 0):
        if axis not in gone:
            yield Way({0: axis}, axis - sum(it < axis for it in gone))


def _pad(info: NodeInfo) -> Iterator[Way]:
    return _along(info, [0], [at for at, it in enumerate(info.sizes(1)) if list(it) != [0, 0]])


def _slice(info: NodeInfo) -> Iterator[Way]:
    for axis, (start, size) in enumerate(zip(info.sizes(1), info.sizes(2), strict=True)):
        if start == 0 and size in (-1, info.shape(0)[axis]):
            yield Way({0: axis}, axis, {} if size == -1 else {2: axis})


def _strided_slice(info: NodeInfo) -> Iterator[Way]:
    is_gradient = info.node.op == "StridedSliceGrad"
    whole = list(info.sizes(0).flat) if is_gradient else info.shape(0)
    axis = to = 0
    for place, it in subscripts(info, len(whole)):
        if isinstance(it, slice) and it.start in (None, 0) and it.step == 1:
            end = {} if it.stop is None else {2: place}
            if it.stop in (None, whole[axis]):
                yield (
                    Way({4: to}, axis, {0: axis} | end) if is_gradient else Way({0: axis}, to, end)
                )
        axis += it is not None
        to += it is None or isinstance(it, slice)


def _broadcast_to(info: NodeInfo) -> Iterator[Way]:
    rank = info.sizes(1).size
    return (Way(_aligned(info, [0], rank - axis), axis, {1: axis}) for axis in range(rank))


def _tile(info: NodeInfo) -> Iterator[Way]:
    for axis, copies in enumerate(info.sizes(1)):
        if copies == 1:
            yield Way({0: axis}, axis)
        elif info.shape(0)[axis] == 1:
            yield Way({}, axis, {1: axis})


def _gather(info: NodeInfo) -> Iterator[Way]:
    """The rule for gathers, whose result has the indices' axes in place of the one indexed."""
    shared = info.number("batch_dims") % (info.rank(1) + 1)
    if info.number("batch_dims") < 0:
        raise UnknownError
    if info.node.op == "ResourceGather":
        yield from (Way({1: it}, it) for it in range(0 if shared else info.rank(1)))
        return
    indexed, added = info.axis(2, info.rank(0)), info.rank(1) - shared
    yield from (Way({0: it, 1: it}, it) for it in range(shared))
    yield from (Way({0: it}, it) for it in range(shared, indexed))
    yield from (Way({1: shared + it}, indexed + it) for it in range(added))
    yield from (Way({0: it}, it + added - 1) for it in range(indexed + 1, info.rank(0)))


def _segment_sum(info: NodeInfo) -> Iterator[Way]:
    named = info.rank(1)
    yield from (Way({0: it, 1: it}, Combine.SUM) for it in range(named))
    yield from (Way({0: it}, it - named + 1) for it in range(named, info.rank(0)))


def _scatter(info: NodeInfo) -> Iterator[Way]:
    if info.node.dtypes[0].is_numeric:
        yield from (Way({0: it, 1: it}, Combine.SUM) for it in range(info.rank(0) - 1))


def _bitcast(info: NodeInfo) -> Iterator[Way]:
    """The rule for Bitcast, which uses up the last axis to make a wider type."""
    is_wider = info.node.dtypes[0].size > tf.as_dtype(info.node.attr["T"].type).size
    return _along(info, [0], [-1] * is_wider)


def _random(info: NodeInfo) -> Iterator[Way]:
    """The rule for random ops. `cutting` has each piece skip the numbers of those before it."""
    if info.integers(3)[0] in (1, 3):  # These are Philox, and the default, which is Philox too.
        yield Way({}, 0, {0: 0})


def _per_example(info: NodeInfo) -> Iterator[Way]:
    """An op on a matrix of examples, whose other input may be one example for them all."""
    if info.rank(0) >= 2 and info.rank(1) == 2:
        yield Way({at: 0 for at in (0, 1) if info.shape(at)[0] != 1}, 0)


def _call(info: NodeInfo) -> Iterator[Way]:
    if calls(info.node, MEAN_OF_SHARD):
        yield Way({0: 0}, 0)
    elif calls(info.node, NOISE):
        yield from _broadcasting(info)


ELEMENTWISE = """
    Abs Acos Acosh Add AddN AddV2 Angle ApproximateEqual AsString Asin Asinh Atan Atan2 Atanh
    BesselI0e BesselI1e BitwiseAnd BitwiseOr BitwiseXor Bucketize Cast Ceil CheckNumerics
    ClipByValue Complex ComplexAbs Conj Cos Cosh Digamma Div DivNoNan Elu EluGrad EnsureShape Equal
    Erf Erfc Erfinv Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity Imag Invert
    IsFinite IsInf IsNan LeakyRelu LeakyReluGrad LeftShift Less LessEqual Lgamma Log Log1p
    LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul MulNoNan Ndtri Neg NotEqual OnesLike Pow
    PreventGradient Real RealDiv Reciprocal ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad RightShift
    Rint Round Rsqrt RsqrtGrad SelectV2 Selu SeluGrad Sigmoid SigmoidGrad Sign Sin Sinh Snapshot
    Softplus SoftplusGrad Softsign SoftsignGrad Sqrt SqrtGrad Square SquaredDifference
    StaticRegexReplace StopGradient StringLower StringToHashBucketFast StringToHashBucketStrong
    StringToNumber Sub Tan Tanh TanhGrad TruncateMod Xdivy Xlog1py Xlogy ZerosLike
""".split()  # noqa: SIM905
# These ops are linear in these inputs, so they can be applied before the shards' parts are added.
LINEAR = {
    **dict.fromkeys(["AddN", "AddV2", "Pack"], slice(None)),
    **dict.fromkeys(
        ["Cast", "ExpandDims", "Identity", "Reshape", "Squeeze", "Transpose"], slice(1)
    ),
    "ConcatV2": slice(-1),
    "StridedSliceGrad": slice(4, 5),
}
RANDOM = ("StatelessRandomUniformV2", "StatelessRandomNormalV2")
CONVOLUTIONS: dict[str, Rule] = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], _by_example(0)),
    **dict.fromkeys(
        ["Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"],
        _by_example(2),
    ),
    **dict.fromkeys(
        ["Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter"],
        _by_example(0, 2, output=Combine.SUM),
    ),
}
PRODUCTS: dict[str, Rule] = {
    **dict.fromkeys(["MatMul", "BatchMatMulV2", "BatchMatMulV3"], _matrix_product),
    "Einsum": _einsum,
}
RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE, _broadcasting),
    **CONVOLUTIONS,
    **PRODUCTS,
    **dict.fromkeys(RANDOM, _random),
    "Select": _select,
    "Bitcast": _bitcast,
    "BiasAdd": lambda it: _along(it, [0], [_channel(it)]),
    "BiasAddGrad": _bias_gradient,
    # Reductions.
    "Sum": _reduction(Combine.SUM),
    "Mean": _reduction(Combine.MEAN),
    "Prod": _reduction(Combine.PRODUCT),
    "Max": _reduction(Combine.MAXIMUM),
    "Min": _reduction(Combine.MINIMUM),
    "All": _reduction(Combine.ALL),
    "Any": _reduction(Combine.ANY),
    **dict.fromkeys(["ArgMax", "ArgMin", "EuclideanNorm"], _reduction(None)),
    "L2Loss": lambda it: (Way({0: axis}, Combine.SUM) for axis in range(it.rank(0))),
    "UnsortedSegmentSum": _segment_sum,
    "ScatterNd": _scatter,
    # Ops across some axes, which they keep.
    **dict.fromkeys(["Softmax", "LogSoftmax", "TopKV2", "RGBToHSV", "HSVToRGB"], _leading(1, 0)),
    **dict.fromkeys(["FFT", "IFFT", "RFFT", "IRFFT"], _leading(1, 0)),
    **dict.fromkeys(["FFT2D", "IFFT2D", "MatrixBandPart", "MatrixInverse"], _leading(2, 0)),
    "AdjustContrastv2": _leading(3, 0),
    **dict.fromkeys(
        ["Cumsum", "Cumprod", "CumulativeLogsumexp", "ReverseV2"],
        lambda it: _along(it, [0], it.integers(1)),
    ),
    "Roll": lambda it: _along(it, [0], it.integers(2)),
    # Ops on examples.
    **dict.fromkeys(["MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D", "LRN"], _by_example(0)),
    **dict.fromkeys(["MaxPoolGrad", "MaxPool3DGrad", "LRNGrad"], _by_example(0, 1, 2)),
    **dict.fromkeys(["AvgPoolGrad", "AvgPool3DGrad"], _by_example(1)),
    **dict.fromkeys(["ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"], _by_example(0)),
    **dict.fromkeys(["ResizeBilinearGrad", "ResizeBicubicGrad"], _by_example(0, 1)),
    **dict.fromkeys(["ResizeNearestNeighborGrad", "ExtractImagePatches"], _by_example(0)),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], _by_example(0)),
    **dict.fromkeys(["SparseSoftmaxCrossEntropyWithLogits", "InTopKV2"], _by_example(0, 1)),
    **dict.fromkeys(["SoftmaxCrossEntropyWithLogits", "ImageProjectiveTransformV3"], _per_example),
    # Ops that only move elements.
    "Reshape": _reshape,
    "Transpose": _transpose,
    "ExpandDims": lambda it: _with_new_axis(it, [0], it.integers(1)[0]),
    "Pack": lambda it: _with_new_axis(it, range(it.number("N")), it.number("axis")),
    "OneHot": lambda it: _with_new_axis(it, [0], it.number("axis")),
    "Squeeze": lambda it: _without_axes(it, it.node.attr["squeeze_dims"].list.i),
    "Unpack": lambda it: _without_axes(it, [it.number("axis")]),
    "ConcatV2": lambda it: _along(it, range(it.number("N")), it.integers(-1)),
    "Split": lambda it: _along(it, [1], it.integers(0)),
    "SplitV": lambda it: _along(it, [0], it.integers(2)),
    **dict.fromkeys(["Pad", "PadV2", "MirrorPad", "MirrorPadGrad"], _pad),
    "Slice": _slice,
    **dict.fromkeys(["StridedSlice", "StridedSliceGrad"], _strided_slice),
    **dict.fromkeys(["GatherV2", "ResourceGather"], _gather),
    "GatherNd": lambda it: _along(it, [1], [-1]),
    "LookupTableFindV2": lambda it: () if it.rank(2) else _along(it, [1], []),
    # Ops that make rows.
    "Fill": lambda it: (Way({}, axis, {0: axis}) for axis in range(it.sizes(0).size)),
    "BroadcastTo": _broadcast_to,
    "Tile": _tile,
    "PartitionedCall": _call,
}
