"""TensorFlow's private calls on graphs, traced functions and variables' handles."""

from collections.abc import Iterable, Sequence

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.core.function.polymorphism.function_type import FunctionType
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.framework import op_def_registry

from .._tensorflow import ConcreteFunction


def operations(concrete: ConcreteFunction) -> set[str]:
    """The types of the ops in a function, and in those that it calls."""
    bodies = [concrete.function_def, *concrete.graph.as_graph_def().library.function]
    return {node.op for body in bodies for node in body.node_def}


def calls_python(ops: Iterable[str]) -> bool:
    return any("PyFunc" in it for it in ops)


def stateful_operations(concrete: ConcreteFunction) -> set[str]:
    definitions = map(op_def_registry.get, operations(concrete))
    return {it.name for it in definitions if it is not None and it.is_stateful}


def op_definition(op: str) -> OpDef:
    if (definition := op_def_registry.get(op)) is None:
        raise ValueError(f"this program's TensorFlow does not know the op {op}")
    return definition


def definitions_with_shapes(concrete: ConcreteFunction) -> dict[str, FunctionDef]:
    """Copies of a function and of all that it calls, by name, with each output's traced shape."""
    pairs = [(concrete.function_def, concrete.graph)]
    for it in concrete.graph._functions.values():
        pairs.append((it.cached_definition, getattr(it, "_cached_graph", None)))
    library = {}
    for original, graph in pairs:
        library[original.signature.name] = definition = FunctionDef()
        definition.CopyFrom(original)
        operations = {it.name: it for it in graph.get_operations()} if graph else {}
        for node in definition.node_def:
            if node.name in operations:
                shapes = [it.shape.as_proto() for it in operations[node.name].outputs]
                node.attr["_output_shapes"].CopyFrom(AttrValue(list={"shape": shapes}))
    return library


def call_definition(
    name: str,
    added: Iterable[FunctionDef],
    like: ConcreteFunction,
    more_inputs: Sequence[tf.Tensor],
) -> list[tf.Tensor]:
    """In a trace, calls an edited copy of `like`, which has no arguments but what it captured.

    `added` has the copy, and any other functions that are new, each after those that it calls.
    """
    graph = tf.compat.v1.get_default_graph()
    like.add_to_graph(graph)
    for definition in added:
        graph._add_function(atomic_function.from_function_def(definition, FunctionType([])))
    for variable in like.variables:
        graph.watch_variable(variable)
    outputs = tf.raw_ops.StatefulPartitionedCall(
        args=[*like.captured_inputs, *more_inputs], Tout=[it.dtype for it in like.outputs], f=name
    )
    for at, it in enumerate(like.outputs):
        outputs[at].set_shape(it.shape)
    return list(outputs) if like.outputs else []


def variable_spec(handle: tf.Tensor) -> tf.TensorSpec | None:
    """What a resource holds, if it is a variable."""
    data = getattr(handle, "_handle_data", None)
    if data is None or len(data.shape_and_type) != 1:
        return None
    return tf.TensorSpec(data.shape_and_type[0].shape, data.shape_and_type[0].dtype)


def creation_order(handle: tf.Tensor) -> int:
    """A number that orders variables by when they were made."""
    return int(handle._id)


def seed_token() -> object:
    """An object that stays the same until the program sets TensorFlow's seed."""
    return getattr(context.context(), "_rng", None)
