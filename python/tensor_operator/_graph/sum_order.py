"""Rewrites the ops that add in an order left to chance, so that their rounding is repeatable."""

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from .nodes import add_constant, add_node, default_attributes, output_ports


def fix_order_of_sums(function: FunctionDef) -> None:
    for node in list(function.node_def):
        if node.op == "AddN" and node.attr["N"].i > 2:
            _add_in_pairs(node, function)
        elif node.op in ("ResourceScatterAdd", "ResourceScatterSub"):
            _scatter_each_row_once(node, function)


def _add_in_pairs(node: NodeDef, function: FunctionDef) -> None:
    """Splits an `AddN` into pairs, as it would start with whichever input it may overwrite."""
    count, total = node.attr["N"].i, node.input[0]
    node.attr["N"].i = 2
    for at in range(1, count - 1):
        name, inputs = f"{node.name}/first_{at}", [total, node.input[at]]
        function.node_def.add(name=name, op="AddN", input=inputs, attr=dict(node.attr))
        total = f"{name}:sum:0"
    node.input[:] = [total, *node.input[count - 1 :]]


def _scatter_each_row_once(node: NodeDef, function: FunctionDef) -> None:
    """Sums a scatter's updates by row first, as threads would race for a row that comes twice."""
    (indices, updates), dtype = node.input[1:3], tf.as_dtype(node.attr["dtype"].type)
    shapes = [_shape_of(it, function) for it in (indices, updates)]
    if dtype.is_integer or shapes[1].rank == 0:
        return
    scope, kind = f"{node.name}/once", node.attr["Tindices"]
    inputs = [indices, add_constant(function, f"{scope}/all", [-1], tf.int32)]
    flat = add_node(function, f"{scope}/flat", "Reshape", inputs, T=kind)
    rows = add_node(function, f"{scope}/rows", "Unique", [flat], T=kind)
    function.node_def[-1].attr["_output_shapes"].list.shape.append(
        tf.TensorShape([None]).as_proto()
    )
    inputs = [
        f"{scope}/rows:idx:0",
        add_node(function, f"{scope}/shape", "Shape", [indices], T=kind),
    ]
    places = add_node(function, f"{scope}/places", "Reshape", inputs, T=tf.int32)
    inputs = [updates, places, add_node(function, f"{scope}/count", "Size", [rows], T=kind)]
    sums = add_node(
        function, f"{scope}/sums", "UnsortedSegmentSum", inputs, T=dtype, Tindices=tf.int32
    )
    if shapes[0].rank is not None:
        shape = tf.TensorShape([None]).concatenate(shapes[1][shapes[0].rank :])
        function.node_def[-1].attr["_output_shapes"].list.shape.append(shape.as_proto())
    node.input[1], node.input[2] = rows, sums


def _shape_of(tensor: str, function: FunctionDef) -> tf.TensorShape:
    name, _, port = tensor.partition(":")
    for node in function.node_def:
        if node.name == name and "_output_shapes" in node.attr:
            ports = [
                it for it, _ in output_ports(node.op, default_attributes(node.op) | dict(node.attr))
            ]
            shapes = node.attr["_output_shapes"].list.shape[ports.index(port) :]
            return tf.TensorShape(shapes[0] if shapes else None)
    return tf.TensorShape(None)
