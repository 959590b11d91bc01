"""Makes `tf.random` draw from a key that the caller passes, instead of from a worker's state.

A random op keeps its generator in its kernel. Two workers would so start from the same seed, and a
call that is repeated after a fault would draw other numbers than its first attempt did.
"""

import itertools
import secrets
import weakref
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from .._packing import rebuild, spec_of
from .._tensorflow import ConcreteFunction, PolymorphicFunction
from .nodes import (
    BRANCHES,
    CALLS,
    LOOPS,
    Library,
    add_constant,
    add_node,
    attribute,
    called_functions,
    default_attributes,
)
from .private import call_definition, definitions_with_shapes, op_definition, seed_token

_KEY = "key_of_draws"
_PHILOX = 1
# Each op that draws, with the op that does the same from a seed, and the seed's place among that
# one's inputs. Those that take a key, a counter and an algorithm take them at that place.
_STATELESS = {
    "RandomUniform": ("StatelessRandomUniformV2", 1),
    "RandomStandardNormal": ("StatelessRandomNormalV2", 1),
    "TruncatedNormal": ("StatelessTruncatedNormalV2", 1),
    "RandomUniformInt": ("StatelessRandomUniformIntV2", 1),
    "RandomShuffle": ("StatelessShuffle", 1),
    "Multinomial": ("StatelessMultinomial", 2),
    "RandomGamma": ("StatelessRandomGammaV2", 1),
    "RandomPoissonV2": ("StatelessRandomPoisson", 1),
    "SampleDistortedBoundingBoxV2": ("StatelessSampleDistortedBoundingBox", 3),
}
# Each op that hands its inputs on to functions, with the attribute that lists their types.
_CALLERS = dict.fromkeys([*CALLS, *BRANCHES], "Tin") | dict.fromkeys(LOOPS, "T")
# For each function or model, the seed under which it was last called, and its calls since.
_calls = weakref.WeakKeyDictionary[object, tuple[object, Iterator[int]]]()


def next_key(owner: object) -> int:
    """Numbers the calls of a function or a model, from 0 again whenever the seed is set."""
    seed = seed_token()
    if owner not in _calls or _calls[owner][0] is not seed:
        _calls[owner] = seed, itertools.count()
    return next(_calls[owner][1])


def with_key(concrete: ConcreteFunction) -> PolymorphicFunction | None:
    """The same function with a key as its first argument, if it has a random op with a seed.

    Without a seed, each worker's generator starts from chance, and so needs no help.
    """
    own_name = concrete.function_def.signature.name
    if not has_random_op(own_name, definitions_with_shapes(concrete), seeded_only=True):
        return None
    weak = weakref.proxy(concrete)

    def call(key: tf.Tensor, /, *args: object, **kwargs: object) -> object:
        bound = tf.function(lambda: weak(*args, **kwargs), autograph=False).get_concrete_function()
        library = definitions_with_shapes(bound)
        count = len(library)
        name = keyed(bound.function_def.signature.name, library)
        outputs = call_definition(name, list(library.values())[count:], bound, [key])
        return rebuild(spec_of(bound.structured_outputs), outputs)

    return tf.function(call, autograph=False)


def has_random_op(name: str, library: Library, *, seeded_only: bool = False) -> bool:
    """Whether a function has a random op, also in its loops, branches and calls."""
    return any(
        _is_seeded(node) or not seeded_only
        if node.op in _STATELESS
        else node.op in _CALLERS
        and any(
            has_random_op(it, library, seeded_only=seeded_only)
            for it in called_functions(node.attr)
        )
        for node in library[name].node_def
    )


def is_salt(node: str) -> bool:
    """Whether a node was added by this module, so that its value may differ from trace to trace."""
    return _KEY in node


def is_beyond_keys(op: str) -> bool:
    """Whether an op draws from a generator in its kernel, and has no stateless form."""
    has_seed = any(it.name == "seed2" for it in op_definition(op).attr)
    return has_seed and op not in _STATELESS


def keyed(name: str, library: Library, depth: int = 0, *, returns_key: bool = False) -> str:
    """Adds a copy of a function whose last argument is the key, two int64s. Returns its name.

    An op's numbers follow from the key and from the op's own seeds. So two ops with one seed still
    draw alike, which is how programs flip an image and its mask together.

    Args:
        depth: How many loops are around the function.
        returns_key: Whether it is a loop's body, whose last result is then the next round's key.
    """
    function = FunctionDef()
    function.CopyFrom(library[name])
    function.signature.name = f"{name}_keyed_{secrets.token_hex(4)}"
    function.signature.input_arg.add(name=_KEY, type=tf.int64.as_datatype_enum)
    if "_input_shapes" in function.attr:
        del function.attr["_input_shapes"]
    for node in list(function.node_def):
        if node.op in _STATELESS:
            _make_stateless(node, function)
        elif node.op in _CALLERS and any(
            has_random_op(it, library) for it in called_functions(node.attr)
        ):
            _pass_key(node, library, depth)
    if returns_key:
        # The depth keeps an inner loop's keys apart from those of the outer one's next rounds.
        salted = _salted(function, _KEY, [depth, -1])
        shape = add_constant(function, f"{_KEY}/shape", [2], tf.int32)
        op, types = "StatelessRandomUniformFullInt", {"dtype": tf.int64, "Tseed": tf.int64}
        function.signature.output_arg.add(name=f"next_{_KEY}", type=tf.int64.as_datatype_enum)
        function.ret[f"next_{_KEY}"] = add_node(
            function, f"{_KEY}/next", op, [shape, salted], **types
        )
    library[function.signature.name] = function
    return str(function.signature.name)


def _is_seeded(node: NodeDef) -> bool:
    return any(node.attr[it].i for it in ("seed", "seed2") if it in node.attr)


def _salted(function: FunctionDef, scope: str, salt: list[int]) -> str:
    """The key mixed with a salt, which is hashed first, or two keys could swap two ops' draws."""
    inputs = [
        add_constant(function, f"{scope}/two", [2], tf.int32),
        add_constant(function, f"{scope}/salt", salt, tf.int64),
    ]
    types = {"dtype": tf.int64, "Tseed": tf.int64}
    hashed = add_node(function, f"{scope}/hashed", "StatelessRandomUniformFullInt", inputs, **types)
    return add_node(function, f"{scope}/salted", "BitwiseXor", [_KEY, hashed], T=tf.int64)


def _make_stateless(node: NodeDef, function: FunctionDef) -> None:
    op, place = _STATELESS[node.op]
    scope, attr = f"{node.name}/{_KEY}", default_attributes(node.op) | dict(node.attr)
    salt = [attr[it].i if _is_seeded(node) else secrets.randbits(63) for it in ("seed", "seed2")]
    seeds = [_salted(function, scope, salt)]
    definition = op_definition(op)
    if definition.input_arg[place].name == "key":
        key = add_node(
            function, f"{scope}/key", "StatelessRandomGetKeyCounter", seeds, Tseed=tf.int64
        )
        algorithm = add_constant(function, f"{scope}/algorithm", _PHILOX, tf.int32)
        seeds = [key, f"{scope}/key:counter:0", algorithm]
    inputs = list(node.input)
    if node.op in ("RandomGamma", "RandomPoissonV2"):
        # These two take the shape for each value of their parameter, and the stateless the whole.
        kind, rate = attr["S"], attr["T" if node.op == "RandomGamma" else "R"]
        each = add_node(function, f"{scope}/each", "Shape", [inputs[1]], T=rate, out_type=kind)
        parts = [inputs[0], each, add_constant(function, f"{scope}/axis", 0, tf.int32)]
        inputs[0] = add_node(function, f"{scope}/all", "ConcatV2", parts, N=2, T=kind)
        attr = {"dtype": rate} | attr | {"T": kind, "Rtype": rate}
    attr = {"Tshape": attr["T"], "dtype": attr.get("Tout")} | attr | {"Tseed": attribute(tf.int64)}
    kept = {it.name: attr[it.name] for it in definition.attr if it.name in attr}
    kept |= {key: it for key, it in attr.items() if key.startswith("_")}
    inputs[place:place] = seeds
    node.CopyFrom(NodeDef(name=node.name, op=op, input=inputs, device=node.device, attr=kept))


def _pass_key(node: NodeDef, library: Library, depth: int) -> None:
    is_loop = node.op in LOOPS
    for key, value in node.attr.items():
        for callee in [value.func, *value.list.func]:
            if callee.name:
                callee.name = keyed(
                    callee.name, library, depth + is_loop, returns_key=key == "body"
                )
    node.input.insert(sum(not it.startswith("^") for it in node.input), _KEY)
    node.attr[_CALLERS[node.op]].list.type.append(tf.int64.as_datatype_enum)
    node.ClearField("experimental_type")
    for key in ("output_shapes", "_output_shapes"):
        if is_loop and key in node.attr and node.attr[key].list.shape:
            node.attr[key].list.shape.append(tf.TensorShape([2]).as_proto())
