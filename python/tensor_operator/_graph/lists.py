"""Follows the batch axis through TensorLists, in which a loop keeps its inputs and its results.

A list is in blocks if all its elements are, along one axis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .node_info import Value
from .nodes import Node
from .plan import Known
from .rules import Way


@dataclass(frozen=True)
class ListOp:
    """Where an op has each kind of input, and what its outputs are."""

    outputs: str  # This has an l for a list, an e for an element, and an s for all of them stacked.
    lists: Sequence[int] = ()
    element: int | None = None
    stacked: int | None = None
    element_shape: int | None = None


NEW_LISTS = ("EmptyTensorList", "TensorListReserve")
LIST_OPS = {
    **dict.fromkeys(NEW_LISTS, ListOp("l", element_shape=0)),
    "TensorListFromTensor": ListOp("l", stacked=0, element_shape=1),
    "TensorListStack": ListOp("s", [0], element_shape=1),
    "TensorListGetItem": ListOp("e", [0], element_shape=2),
    "TensorListSetItem": ListOp("l", [0], element=2),
    "TensorListPushBack": ListOp("l", [0], element=1),
    "TensorListPopBack": ListOp("le", [0], element_shape=1),
    # These are ops on lists only when they are given lists.
    "Identity": ListOp("l", [0]),
    "ZerosLike": ListOp("l", [0]),
    "AddN": ListOp("l", [0, 1]),
}
# A list's length is the same on every shard. Its elements' shape may be left open in any dimension,
# and is only ever used to make another list, so a shard's own will do.
LIST_SIZES = ("TensorListLength", "TensorListElementShape")


def element_of(node: Node, inputs: Sequence[Known]) -> tuple[Known, bool]:
    """What holds for the elements that an op handles, and whether its inputs agree on that."""
    op = LIST_OPS[node.op]
    sources = [inputs[at] for at in [*op.lists, op.element] if at is not None]
    if op.stacked is not None:
        stacked = inputs[op.stacked]
        axis = stacked.layout - 1 if isinstance(stacked.layout, int) and stacked.layout else None
        sources = [Known(stacked.dimensions and stacked.dimensions[1:], None, axis)]
    if not (sources := [it for it in sources if not it.is_blank]):
        return Known(is_blank=True), True
    axes = [it.layout for it in sources if isinstance(it.layout, int)]
    element = replace(sources[-1], layout=axes[-1] if axes else None)
    agree = all(it.dimensions == element.dimensions for it in sources)
    # Other ops leave gaps in a list, which read as zeros, or they compute.
    keeps_values = node.op in ("TensorListPushBack", "TensorListPopBack", "Identity")
    if not (keeps_values and all(is_same(it.value, element.value) for it in sources)):
        element = replace(element, value=None)
    return element, agree


def way_for(node: Node, axis: int) -> Way:
    """The way to cut an op on lists whose elements are in blocks along an axis."""
    op = LIST_OPS[node.op]
    inputs = {at: axis for at in [*op.lists, op.element] if at is not None}
    inputs |= {} if op.stacked is None else {op.stacked: axis + 1}
    return Way(inputs, axis + (op.outputs == "s"))


def is_same(a: Value | None, b: Value | None) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return a.shape == b.shape and list(a.flat) == list(b.flat)
    return a is None and b is None
