"""Every rule for one of JAX's primitives, against JAX's own result, in this process."""

import random
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from jax import lax
from tensor_operator._graph.planning import plan_for
from tensor_operator._graph.tracing import program_of
from tensor_operator._jax import private, translation
from tensor_operator._jax.values import Value

NUMBERS = np.random.default_rng(0)
EDGES = [0.0, -0.0, 0.5, -1.5, 2.5, 1, -1, 0.3, 3e9, -3e9, 1e-20, np.inf, -np.inf, np.nan]


def real(*shape):
    return NUMBERS.normal(size=shape).astype("float32")


def whole(*shape, low=0, high=5):
    return NUMBERS.integers(low, high, shape, "int32")


def translated(function, *arrays):
    traced = private.Traced.of(jax.make_jaxpr(function)(*arrays))

    @tf.function(autograph=False)
    def run(*tensors):
        return [it.whole for it in translation.translate(traced, list(map(Value.of, tensors)))]

    return run.get_concrete_function(*(tf.TensorSpec(it.shape, it.dtype) for it in arrays))


def by_jax(function, *arrays):
    return jax.jit(function)(*arrays)


def by_jax_in_float64(function, *arrays):
    """Returns JAX's results, computed in float64 and rounded to the types that it usually gives.

    Its float32 sums of thousands of terms are further from the truth than the tolerance.
    """
    usual = jax.eval_shape(function, *arrays)
    jax.config.update("jax_enable_x64", True)
    try:
        results = by_jax(function, *(np.asarray(it, "float64") for it in arrays))
        return jax.tree.map(lambda it, like: np.asarray(it, like.dtype), results, usual)
    finally:
        jax.config.update("jax_enable_x64", False)


def check(function, *arrays, by_rules=True, reference=by_jax):
    """`by_rules` says whether no part of it may be left to XLA. None allows either."""
    concrete = translated(function, *arrays)
    if by_rules is not None:
        assert ("XlaCallModule" not in program_of(concrete).ops) == by_rules
    expected = jax.tree.leaves(reference(function, *arrays))
    for found, wanted in zip(concrete(*map(tf.constant, arrays)), expected, strict=True):
        found, wanted = np.asarray(found), private.numbers_of(wanted)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if jnp.issubdtype(found.dtype, jnp.floating):
            tolerance = 2e-5 if found.dtype.itemsize > 2 else 2e-2
            found, wanted = found.astype("float64"), wanted.astype("float64")
            np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(found, wanted)
    return concrete


def with_gradients(function):
    """Its result, and a gradient for each float input in which every element counts differently."""

    def both(*arrays):
        places = [at for at, it in enumerate(arrays) if jnp.issubdtype(it.dtype, jnp.floating)]

        def total(*arrays):
            results = jax.tree.leaves(function(*arrays))
            return sum(
                (it * jnp.cos(jnp.arange(it.size).reshape(it.shape))).sum() for it in results
            )

        return function(*arrays), jax.grad(total, places)(*arrays)

    return both


UNARY = """acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc erf_inv exp exp2 expm1
floor is_finite lgamma log log1p logistic neg abs sign square round rsqrt sin sinh sqrt tan tanh
""".split()  # noqa: SIM905
BINARY = ["add", "sub", "mul", "div", "rem", "max", "min", "eq", "ne", "lt", "le", "gt", "ge"]
BITWISE = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, lambda a, _: lax.bitwise_not(a)]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_functions_of_floats(dtype):
    """The sines of the largest numbers are left out, as they are mostly rounding."""
    x = np.array([it for it in EDGES if abs(it) != 3e9]).astype(jnp.dtype(dtype))
    regular = np.where(np.isfinite(x) & ((x > 0) | (x % 1 != 0)), x, 2).astype(x.dtype)

    def every(x, regular):
        a, b = jnp.broadcast_arrays(x[:, None], x[None])
        return (
            [getattr(lax, it)(regular if "gamma" in it else x) for it in UNARY],
            [getattr(lax, it)(a, b) for it in [*BINARY, "atan2", "pow"]],
            [x**it for it in (0, 1, 2, 5, -3)],
            [jnp.round(x), jnp.log2(x), lax.clamp(x[3], x, x[4])],
            [jnp.where(a > 0, b, 0), jnp.where(a > 0, 0, b), jnp.where(a > 0, b, a)],
        )

    check(every, x, regular)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int8", "uint8", "int16", "uint16"])
def test_functions_of_integers_wrap_around_and_divide_by_zero(dtype):
    limits = np.iinfo(dtype)
    x = np.array([0, 1, 2, 7, -3, -7, limits.max, limits.min + 1]).astype(dtype)
    shift = lax.shift_right_arithmetic if limits.min else lax.shift_right_logical

    def every(x):
        a, b = jnp.broadcast_arrays(x[:, None], x[None])
        return (
            [getattr(lax, it)(a, b) for it in BINARY] + [it(a, b) for it in BITWISE],
            [lax.neg(x), lax.sign(x), x**3, x << 3, shift(x, x.dtype.type(3))],
            [a.max(0), a.min(1), lax.reduce_sum(a, [0]), a.argmax(0), lax.cumsum(x)],
            [x.astype(it) for it in ("float32", "bool", "int8", "uint32")],
            [jnp.pad(a, 1)[::2, ::-1].T, jnp.stack([x, ~x]), jnp.where(a > b, a, b)],
        )

    check(every, x)


def test_truths_and_conversions():
    def every(p, x):
        a, b = jnp.broadcast_arrays(p[:, None], p[None])
        return (
            [it(a, b) for it in (*BITWISE, lax.eq, lax.ne, lax.max, lax.min)],
            [a.any(0), a.all(1), a.max(), a.argmax(0), a.sum(), a.astype("float32")],
            [x.astype(it) for it in ("int32", "uint8", "uint32", "bool", "bfloat16")],
            [lax.bitcast_convert_type(x, "uint32"), x.argmax(), x.argmin(), x.max()],
            lax.select_n(jnp.arange(14) % 3, x, -x, x * x),
        )

    check(every, np.array([True, False, True]), np.array(EDGES, "float32"))


def recurrence(x, w, reverse=False):
    def step(state, row):
        return (state := jnp.tanh(state @ w + row)), state * 2

    return lax.scan(step, jnp.zeros(x.shape[::2]), x.swapaxes(0, 1), reverse=reverse)


X, W, PLACES = real(6, 4, 5), real(5, 5), whole(6, 3, low=-7, high=7)
# Each case has a function whose first input has rows, and whether it must keep those apart.
CASES = {
    "reductions": (lambda x: [x.sum(1), x.mean((0, 2)), x.max(-1), x.min(0), x.var()], [X], True),
    "a product of all": (lambda x: x.prod(1), [X], False),
    "running sums": (lambda x: [x.cumsum(1), lax.cumsum(x, 2, True)], [X], True),
    "a running product": (lambda x: lax.cumprod(lax.stop_gradient(x), 1) * x, [X], True),
    "the largest": (lambda x: lax.top_k(x, 2)[0], [X], False),
    "slices": (lambda x: [x[:, 1], x[..., ::2], x[:, 3:0:-2], x[:, None, :-1]], [X], True),
    "joins": (lambda x: [jnp.concatenate([x, x[:, :0], x], 1), *jnp.split(x, [1], 2)], [X], True),
    "stacks": (lambda x: [jnp.stack([x, -x], 1), *jnp.unstack(x, axis=1)], [X], True),
    "tiles": (lambda x: [jnp.tile(x, [1, 2, 1]), x.repeat(2, 1)], [X], True),
    "shapes": (lambda x: [x.reshape(24, 5), x.T, lax.reshape(x, [6, 20], [0, 2, 1])], [X], True),
    "paddings": (lambda x: lax.pad(x, 2.0, [(0, 0, 0), (1, -1, 2), (-2, 3, 0)]), [X], True),
    "a padding that crops all": (
        lambda x: lax.pad(x, 2.0, [(0, 0, 0), (-4, 2, 0), (0, 0, 0)]),
        [X],
        True,
    ),
    "broadcasts": (
        lambda x: jnp.broadcast_to(x[:, :1, None], [6, 3, 2, 5])[:, ::-1, :1].T,
        [X],
        True,
    ),
    "many axes": (
        lambda x: x.reshape(6, 1, 2, 1, 2, 1, 5) * x.reshape(6, 2, 1, 2, 1, 5, 1),
        [X],
        True,
    ),
    "a moving window": (
        lambda x, at: lax.dynamic_slice_in_dim(x, at[0], 2, 1),
        [X, whole(1, low=3)],
        True,
    ),
    "an update": (
        lambda x, at: lax.dynamic_update_slice_in_dim(x, x[:, :2] * 3, at[0], 1),
        [X, whole(1)],
        True,
    ),
    "an embedding": (lambda at, w: [jnp.take(w, at, 0, fill_value=0), w[at]], [PLACES, W], True),
    "a clipped embedding": (lambda at, w: jnp.take(w, at, 1, mode="clip"), [PLACES, W], True),
    "columns": (lambda x: x[:, np.array([3, 0, 0])], [X], True),
    "a label's score": (
        lambda x, at: jnp.take_along_axis(x[:, 0], at[:, :1] % 5, 1),
        [X, PLACES],
        True,
    ),
    "several scores": (
        lambda x, at: jnp.take_along_axis(x, at[..., None] % 4, 1),
        [X, PLACES],
        False,
    ),
    "pairs of indices": (lambda at, w: w[at, at[:, ::-1]], [PLACES, W], True),
    "segments": (lambda x, at: jax.ops.segment_sum(x, at[:, 0], 4), [X, PLACES], True),
    "activations": (
        lambda x: [it(x) for it in (jax.nn.relu, jax.nn.gelu, jax.nn.softmax, jax.nn.elu)],
        [X],
        True,
    ),
    "attention": (
        lambda x: jax.nn.dot_product_attention(*[x[:, :, None]] * 3, is_causal=True),
        [X],
        True,
    ),
    "a recurrence": (recurrence, [X, W], True),
    "a recurrence backwards": (partial(recurrence, reverse=True), [X, W], True),
    "a checkpoint": (jax.checkpoint(lambda x, w: jnp.sin(x @ w) @ w), [X, W], True),
    "a checkpoint that keeps products": (
        jax.checkpoint(
            lambda x, w: jnp.tanh(x @ w) @ w, policy=jax.checkpoint_policies.dots_saveable
        ),
        [X, W],
        True,
    ),
    "branches": (lambda x: lax.switch(x.argmax() % 3, [jnp.sin, jnp.cos, jnp.abs], x), [X], False),
    "by platform": (lambda x: lax.platform_dependent(x, tpu=jnp.sin, default=jnp.cos), [X], True),
    "nothing": (lambda x: x[:, :0].sum() + x, [X], None),
}


@pytest.mark.parametrize(("function", "arrays", "is_cut"), CASES.values(), ids=CASES)
def test_a_function_and_its_gradient(function, arrays, is_cut):
    concrete = check(with_gradients(function), *arrays, by_rules=None if is_cut is None else True)
    if is_cut:
        with_rows = [at for at, it in enumerate(arrays) if len(it) == len(X)]
        assert not plan_for(program_of(concrete), with_rows).row_mixers


def test_the_activation_that_jax_writes_differently_in_each_release():
    check(with_gradients(lambda x: [jax.nn.gelu(x, it) for it in (True, False)]), X)


def test_a_loop_that_goes_by_its_values():
    check(lambda x: lax.while_loop(lambda it: it.sum() < x.size * 9, lambda it: it + x * x, x), X)


@pytest.mark.parametrize("shape", [(), (7,), (3, 5, 2)], ids=str)
def test_random_numbers_are_jaxs_own(shape):
    def every(key):
        bits = [jax.random.bits(key, shape, it) for it in ("uint32", "uint16", "uint8")]
        return bits, jax.random.normal(key, shape), jax.random.bernoulli(key, 0.3, shape)

    check(every, np.array([12, 3456789012], "uint32"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.sort(x, 1),
        lambda x: lax.cummax(x, 1),
        lambda x: jnp.abs(jnp.fft.rfft(x)),
        lambda x: x.at[:, 1].set(2),
        lambda x: x.astype("int32") @ x[0].T.astype("int32"),
        lambda x: x.astype("int32") << (x * 20).astype("int32"),
        lambda x: jax.random.split(jax.random.key(x.argmax()))[1],
        lambda x: jax.random.permutation(jax.random.key(1), x),
    ],
)
def test_what_has_no_rule_is_left_to_xla(function):
    check(function, X, by_rules=False)


def test_the_older_way_to_draw_is_left_to_xla():
    with jax.threefry_partitionable(False):
        check(lambda key: jax.random.bits(key, (5,)), np.array([1, 2], "uint32"), by_rules=False)


def test_a_parameter_that_no_rule_reads_leaves_the_primitive_to_xla(monkeypatch):
    monkeypatch.setitem(translation.RULES, "cumsum", lambda it: it.inputs[0])
    check(lambda x: x.cumsum(1), X, by_rules=False)


SEEDS = [pytest.param(it, marks=[pytest.mark.full] * (it >= 8)) for it in range(300)]


@pytest.fixture
def safe_filter_gradients(monkeypatch):
    """This process lacks the worker's patch strided_filters, so such an image gets 16 channels."""
    op = tf.raw_ops.Conv2DBackpropFilter

    def widened(input, filter_sizes, **given):
        height, width, inputs, outputs = filter_sizes
        more = max(0, 16 - inputs) if height == width == 1 else 0
        input = tf.pad(input, [(0, 0), (0, 0), (0, 0), (0, more)])
        sizes = [height, width, inputs + more, outputs]
        return op(input=input, filter_sizes=sizes, **given)[:, :, :inputs]

    monkeypatch.setattr(tf.raw_ops, "Conv2DBackpropFilter", widened)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_convolution(seed, safe_filter_gradients):
    chance = random.Random(seed)
    spatial = "HWD"[: chance.choice([1, 2, 2, 3])]

    def each(*choices):
        return (
            [chance.choice(choices)] * len(spatial)
            if seed % 2
            else chance.choices(choices, k=len(spatial))
        )

    def layout(first, last):
        letters = first + spatial + last
        return letters if chance.random() < 0.7 else "".join(chance.sample(letters, len(letters)))

    groups, inputs, outputs = (
        chance.choice([1, 1, 2, 3]),
        chance.randint(1, 2),
        chance.randint(1, 2),
    )
    numbers = layout("N", "C"), layout("", "IO"), layout("N", "C")
    sizes = dict(zip(spatial, each(8, 9, 10), strict=True)) | {"N": 3, "C": groups * inputs}
    kernel = dict(zip(spatial, each(1, 2, 3), strict=True)) | {"I": inputs, "O": groups * outputs}
    gaps, dilations = each(1, 1, 1, 2), each(1, 1, 1, 2)
    # JAX's own kernel reads past the end of an input that is both dilated and cropped.
    cropping = -1 if max(gaps) == 1 else 1
    padding = list(zip(each(cropping, 0, 1, 3), each(cropping, 0, 2), strict=True))
    function = partial(
        lax.conv_general_dilated,
        window_strides=each(1, 1, 2, 3),
        padding=chance.choice([padding] + ["SAME", "VALID"] * (max(gaps) == 1)),
        lhs_dilation=gaps,
        rhs_dilation=dilations,
        dimension_numbers=numbers,
        feature_group_count=groups,
    )
    print(function, sizes, kernel)
    arrays = real(*map(sizes.get, numbers[0])) / 3, real(*map(kernel.get, numbers[1])) / 3
    check(with_gradients(function), *arrays, reference=by_jax_in_float64)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_pooling_even_with_ties(seed):
    chance = random.Random(seed)
    rank = chance.randint(3, 5)
    axes = chance.sample(range(1, rank), chance.randint(1, rank - 2))

    def each(*choices, neutral=1):
        return [chance.choice(choices) if at in axes else neutral for at in range(rank)]

    sizes, strides = each(2, 3), each(1, 2, 3)
    edges = list(zip(each(0, 1, neutral=0), each(0, 1, neutral=0), strict=True))
    padding = chance.choice(["SAME", "VALID", edges])

    def pooled(x):
        kinds = [(-np.inf, lax.max), (0.0, lax.add)]
        return [lax.reduce_window(x, *it, sizes, strides, padding) for it in kinds]

    check(with_gradients(pooled), real(*each(5, 6, 7, neutral=2)).round())


@pytest.mark.parametrize("seed", SEEDS)
def test_any_product(seed):
    chance = random.Random(seed)
    sizes = dict(zip("abcdef", chance.choices([1, 2, 3, 4], k=6), strict=True))
    first, second = ("".join(chance.sample("abcdef", chance.randint(1, 4))) for _ in range(2))
    result = "".join(
        it for it in chance.sample("abcdef", 6) if it in first + second and chance.random() < 0.7
    )
    arrays = (real(*map(sizes.get, it)) for it in (first, second))
    check(with_gradients(partial(jnp.einsum, f"{first},{second}->{result}")), *arrays)
