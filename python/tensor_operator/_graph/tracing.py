"""Makes a `Program` of a concrete function."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from .._tensorflow import ConcreteFunction
from .broadcasts import with_late_broadcasts
from .captures import READERS, Capture, Users
from .nodes import (
    CALLS,
    LOOPS,
    Library,
    Node,
    StaticShape,
    Tensor,
    attribute,
    called_functions,
    default_attributes,
    needed,
    output_ports,
    reachable_functions,
)
from .opaque import is_opaque
from .private import definitions_with_shapes, op_definition, variable_spec
from .program import Program
from .random_keys import has_random_op, keyed
from .scalars import without_repeated_scalars
from .sum_order import fix_order_of_sums

# Of the attributes that no op defines, these say how TensorFlow is to run a loop or a call.
_HINTS = ("_lower", "_XlaMustCompile")


def library_of(concrete: ConcreteFunction) -> Library:
    """Copies of a function and of all that it calls, each of which some attribute names."""
    library = definitions_with_shapes(concrete)
    for function in library.values():
        _name_callees_in_attributes(function, library)
    return library


def captures_of(concrete: ConcreteFunction, library: Library) -> list[Capture]:
    """What a function takes after its arguments. Each is named after its place."""
    name, handles = concrete.function_def.signature.name, concrete.captured_inputs
    users, inner = Users(library), library[name].signature.input_arg
    return [
        users.capture(f"argument_{at}", handle, name, inner[at].name)
        for at, handle in enumerate(handles, len(concrete.inputs) - len(handles))
    ]


def program_of(concrete: ConcreteFunction) -> Program:
    library = library_of(concrete)
    for function in library.values():
        fix_order_of_sums(function)
        for node in function.node_def:
            node.ClearField("device")
    name = concrete.function_def.signature.name
    arguments = [
        _placeholder(f"argument_{at}", it.dtype, it.shape) for at, it in enumerate(concrete.inputs)
    ]
    count, captures = len(arguments) - len(concrete.captured_inputs), captures_of(concrete, library)
    key = None
    if has_random_op(name, library):
        name, key = keyed(name, library), _placeholder("key", tf.int64, tf.TensorShape([2]))
    nodes, results, effects = _flattened(library, name, [*arguments, *filter(None, [key])])
    _fix_shapes_of_variables(nodes, captures)
    nodes, results = without_repeated_scalars(nodes, results)
    nodes = needed(with_late_broadcasts(nodes), [*effects, *(it.node for it in results)])
    used = {it.name for it in nodes}
    captures = [it for it in captures if it.node in used]
    called = (it for node in nodes for it in called_functions(node.attr))
    library = reachable_functions(called, library)
    return Program(nodes, arguments[:count], captures, key, results, effects, library)


def program_within(loop: Node, part: str, library: Library) -> Program:
    """A loop's `cond` or `body`, whose inputs are the loop's variables."""
    unknown = tf.TensorShape(None)
    inputs = [_placeholder(f"argument_{at}", it, unknown) for at, it in enumerate(loop.dtypes)]
    nodes, results, effects = _flattened(library, loop.attr[part].func.name, inputs)
    return Program(nodes, inputs, [], None, results, effects, library)


def _flattened(
    library: Library, name: str, arguments: Sequence[Node]
) -> tuple[list[Node], list[Tensor], list[str]]:
    """A function's nodes, results and effects."""
    flat = _Inliner(library, arguments)
    results = flat.inline(library[name], [Tensor(it.name) for it in arguments], "", [])
    nodes, results = flat.finish(results)
    effects = [it.name for it in nodes if _is_stateful(it) and it.op not in READERS]
    return needed(nodes, [*effects, *(it.node for it in results)]), results, effects


def _placeholder(name: str, dtype: tf.DType, shape: tf.TensorShape) -> Node:
    return Node(name, "Placeholder", [], {"dtype": attribute(dtype)}, [], [dtype], [_static(shape)])


def _static(shape: tf.TensorShape) -> StaticShape:
    return None if shape.rank is None else tuple(shape.as_list())


def _is_stateful(node: Node) -> bool:
    return bool(op_definition(node.op).is_stateful)


def _fix_shapes_of_variables(nodes: Sequence[Node], captures: Sequence[Capture]) -> None:
    """Replaces a question about a variable's shape by its answer, which every shard can use."""
    specs = {it.node: variable_spec(it.handle) for it in captures}
    for node in nodes:
        spec = specs.get(node.inputs[0].node) if node.op == "VariableShape" else None
        if spec and spec.shape.is_fully_defined():
            shape = tf.make_tensor_proto(spec.shape.as_list(), node.dtypes[0], [spec.shape.rank])
            node.op, node.inputs = "Const", []
            node.attr = {"value": AttrValue(tensor=shape), "dtype": attribute(node.dtypes[0])}


def _name_callees_in_attributes(function: FunctionDef, library: Library) -> None:
    """Rewrites calls of the older kind, whose op is the function's name, as in `tf.nn.ctc_loss`."""
    renamed = {}
    for node in [it for it in function.node_def if it.op in library]:
        callee = library[node.op].signature
        for at, output in enumerate(callee.output_arg):
            renamed[f"{node.name}:{output.name}:0"] = f"{node.name}:output:{at}"
        node.op, node.attr["f"].func.name = "StatefulPartitionedCall", callee.name
        for key, arguments in [("Tin", callee.input_arg), ("Tout", callee.output_arg)]:
            node.attr[key].CopyFrom(AttrValue(list={"type": [it.type for it in arguments]}))
    for node in function.node_def if renamed else ():
        node.input[:] = [renamed.get(it, it) for it in node.input]
    function.ret.update({key: renamed.get(it, it) for key, it in function.ret.items()})


class _Inliner:
    """Collects the nodes of a function, with each call replaced by its callee's nodes."""

    def __init__(self, library: Library, arguments: Sequence[Node]) -> None:
        self._library = library
        self._nodes = {it.name: it for it in arguments}
        self._same_as: dict[Tensor, tuple[Tensor, StaticShape]] = {}

    def inline(
        self, function: FunctionDef, arguments: Sequence[Tensor], scope: str, after: Sequence[str]
    ) -> list[Tensor]:
        """Adds a function's nodes, and returns its results. Its stateful ops wait for `after`."""
        names = (it.name for it in function.signature.input_arg)
        tensors = dict(zip(names, arguments, strict=True))
        nodes = {it.name: self._node(it, f"{scope or 'top'}/", tensors) for it in function.node_def}
        for definition in function.node_def:
            node = nodes[definition.name]
            node.inputs = [tensors[it] for it in definition.input if not it.startswith("^")]
            node.after = [
                nodes[it[1:]].name for it in definition.input if it[1:] in nodes and it[0] == "^"
            ]
            if _is_stateful(node) or node.op in CALLS:
                node.after += after
            self._add(node)
        return [tensors[function.ret[it.name]] for it in function.signature.output_arg]

    def finish(self, results: Sequence[Tensor]) -> tuple[list[Node], list[Tensor]]:
        """Returns the nodes and the results, with every alias replaced by what it stands for."""
        for alias, (_, shape) in self._same_as.items():
            source = self._source(alias)
            shapes = self._nodes[source.node].shapes
            known = tf.TensorShape(shapes[source.port])
            if known.is_compatible_with(shape):
                shapes[source.port] = _static(known.merge_with(shape))
        for node in self._nodes.values():
            node.inputs = [self._source(it) for it in node.inputs]
            for at, tensor in enumerate(node.inputs):
                while self._is_passed_through(tensor):
                    node.after.append(tensor.node)
                    tensor = self._source(self._nodes[tensor.node].inputs[tensor.port])
                node.inputs[at] = tensor
        return list(self._nodes.values()), [self._source(it) for it in results]

    def _is_passed_through(self, tensor: Tensor) -> bool:
        """Whether a tensor is a resource that a loop returns as it got it."""
        loop = self._nodes[tensor.node]
        if loop.op not in LOOPS or loop.dtypes[tensor.port] != tf.resource:
            return False
        body = self._library[loop.attr["body"].func.name]
        returned = body.ret[body.signature.output_arg[tensor.port].name]
        return bool(returned == body.signature.input_arg[tensor.port].name)

    def _source(self, tensor: Tensor) -> Tensor:
        while tensor in self._same_as:
            tensor = self._same_as[tensor][0]
        return tensor

    def _node(self, definition: NodeDef, scope: str, tensors: dict[str, Tensor]) -> Node:
        attr = default_attributes(definition.op) | dict(definition.attr)
        shapes = attr["_output_shapes"].list.shape if "_output_shapes" in attr else []
        kept = {key: it for key, it in attr.items() if key[0] != "_" or key.startswith(_HINTS)}
        node = Node(scope + definition.name, definition.op, [], kept)
        for port, (name, dtype) in enumerate(output_ports(node.op, attr)):
            tensors[f"{definition.name}:{name}"] = Tensor(node.name, port)
            node.dtypes.append(dtype)
            node.shapes.append(_static(tf.TensorShape(shapes[port] if shapes[port:] else None)))
        return node

    def _add(self, node: Node) -> None:
        if node.op in CALLS and self._may_inline(node.attr["f"].func.name):
            first, callee = len(self._nodes), self._library[node.attr["f"].func.name]
            sources = self.inline(callee, node.inputs, node.name, node.after)
            inside = list(self._nodes.values())[first:]
            after = [*node.after, *(it.name for it in inside if _is_stateful(it))]
        elif node.op in ("Identity", "IdentityN"):
            sources, after = node.inputs, node.after
            if after:
                sources = [self._per_output(node, "Identity", at) for at in range(len(sources))]
        elif node.op == "ShapeN":
            sources = [self._per_output(node, "Shape", at) for at in range(len(node.inputs))]
            after = node.after
        else:
            self._nodes[node.name] = node
            return
        # What waited for the node that is gone now waits for this one.
        after = [*after, *(it.node for it in sources if node.op not in CALLS and node.after)]
        self._nodes[node.name] = Node(node.name, "NoOp", [], {}, after)
        self._same_as |= zip(node.outputs, zip(sources, node.shapes, strict=True), strict=True)

    def _per_output(self, node: Node, op: str, at: int) -> Tensor:
        """Adds a node that makes one output of an op that treats each of its inputs apart."""
        attr = {key: it for key, it in node.attr.items() if key != "N"}
        if op == "Identity":
            attr = {"T": attribute(node.dtypes[at])}
        name, outputs = f"{node.name}/output_{at}", slice(at, at + 1)
        inputs, dtypes, shapes = node.inputs[outputs], node.dtypes[outputs], node.shapes[outputs]
        self._nodes[name] = Node(name, op, inputs, attr, node.after, dtypes, shapes)
        return Tensor(name)

    def _may_inline(self, name: str) -> bool:
        """Whether a call can be inlined. XLA's own ops run only in a function that it compiles."""
        function = self._library[name]
        needs_xla = "_XlaMustCompile" in function.attr and any(
            node.op.startswith("Xla")
            for it in reachable_functions([name], self._library).values()
            for node in it.node_def
        )
        return not is_opaque(name) and not needs_xla
