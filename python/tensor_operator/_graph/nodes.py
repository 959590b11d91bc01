"""A graph's nodes as plain values, and their conversion to and from TensorFlow's messages."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from .private import op_definition

Library = dict[str, FunctionDef]
# None stands for a dimension, or a whole shape, that tracing left unknown.
StaticShape = tuple[int | None, ...] | None
AttrLike: TypeAlias = "AttrValue | tf.DType | tf.TensorShape | bool | int | str"
# These ops hand their last inputs to the functions in their attributes.
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")
BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")


class Tensor(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


@dataclass
class Node:
    """One op. It runs once its inputs exist, and the nodes named in `after` have run."""

    name: str
    op: str
    inputs: list[Tensor]
    attr: dict[str, AttrValue]
    after: list[str] = field(default_factory=list)
    dtypes: list[tf.DType] = field(default_factory=list)
    shapes: list[StaticShape] = field(default_factory=list)
    device: str = ""

    @property
    def outputs(self) -> list[Tensor]:
        return [Tensor(self.name, port) for port in range(len(self.dtypes))]

    @property
    def predecessors(self) -> list[str]:
        return [*(it.node for it in self.inputs), *self.after]

    @property
    def is_gradient(self) -> bool:
        return "gradient_tape/" in self.name

    def to_proto(self) -> NodeDef:
        """Leaves out attributes that have their default, which an older worker may not know."""
        defaults = default_attributes(self.op)
        return NodeDef(
            name=self.name,
            op=self.op,
            input=[*map(str, self.inputs), *(f"^{it}" for it in self.after)],
            device=self.device,
            attr={key: it for key, it in self.attr.items() if it != defaults.get(key)},
        )


def attribute(value: AttrLike) -> AttrValue:
    if isinstance(value, AttrValue):
        return value
    if isinstance(value, tf.DType):
        return AttrValue(type=value.as_datatype_enum)
    if isinstance(value, tf.TensorShape):
        return AttrValue(shape=value.as_proto())
    if isinstance(value, str):
        return AttrValue(s=value.encode())
    return AttrValue(b=value) if isinstance(value, bool) else AttrValue(i=value)


def default_attributes(op: str) -> dict[str, AttrValue]:
    return {
        it.name: it.default_value for it in op_definition(op).attr if it.HasField("default_value")
    }


def output_ports(op: str, attr: Mapping[str, AttrValue]) -> Iterator[tuple[str, tf.DType]]:
    """Each output's type, and its name within a FunctionDef, such as `values:0`."""
    for output in op_definition(op).output_arg:
        if output.type_list_attr:
            types = list(attr[output.type_list_attr].list.type)
        else:
            count = attr[output.number_attr].i if output.number_attr else 1
            types = [output.type or attr[output.type_attr].type] * count
        yield from ((f"{output.name}:{at}", tf.as_dtype(it)) for at, it in enumerate(types))


def add_node(
    function: FunctionDef, name: str, op: str, inputs: Sequence[str], **attr: AttrLike
) -> str:
    """Adds a node to a function, and returns the name of its first output."""
    values = default_attributes(op) | {key: attribute(it) for key, it in attr.items()}
    function.node_def.add(name=name, op=op, input=inputs, attr=values)
    return f"{name}:{op_definition(op).output_arg[0].name}:0"


def add_constant(function: FunctionDef, name: str, value: int | list[int], dtype: tf.DType) -> str:
    tensor = AttrValue(tensor=tf.make_tensor_proto(value, dtype))
    return add_node(function, name, "Const", [], value=tensor, dtype=dtype)


def called_functions(attr: Mapping[str, AttrValue]) -> list[str]:
    """The names of the functions in a node's attributes, such as a loop's condition and body."""
    values = [attr[key] for key in sorted(attr)]
    return [it.name for value in values for it in [value.func, *value.list.func] if it.name]


def reachable_functions(names: Iterable[str], library: Library) -> Library:
    """The named functions, and all that they call."""
    found: Library = {}
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = library[name]
            waiting += [it for node in library[name].node_def for it in called_functions(node.attr)]
    return found


def needed(nodes: Sequence[Node], roots: Iterable[str]) -> list[Node]:
    """The roots and what they depend on, each node after its predecessors."""
    by_name = {node.name: node for node in nodes}
    ordered: dict[str, Node] = {}
    # This is a depth-first search with a stack of its own, as graphs are deeper than Python's.
    stack = [(name, False) for name in reversed(list(roots))]
    while stack:
        name, is_ready = stack.pop()
        if name in ordered or name not in by_name:
            continue
        if is_ready:
            ordered[name] = by_name[name]
        else:
            stack += [(name, True), *((it, False) for it in reversed(by_name[name].predecessors))]
    return list(ordered.values())
