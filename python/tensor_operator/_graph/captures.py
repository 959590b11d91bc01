"""Finds out what a function does with the variables and tables that it captured."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from .nodes import BRANCHES, CALLS, LOOPS, Library, Node, called_functions

# These ops use a variable or a table, and leave it as it is. Any other is taken to change it.
READERS = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"}
    | {"LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2"}
)
# Each of these ops passes inputs on as its function's last arguments, and has so many more of its
# own after them. Of any other op, we do not know which argument an input becomes.
_LATER_INPUTS = {
    **dict.fromkeys([*CALLS, *LOOPS, *BRANCHES], 0),
    **dict.fromkeys(["MapDataset", "FilterDataset", "FlatMapDataset"], 0),
    **{"ParallelMapDatasetV2": 1, "InterleaveDataset": 2, "ParallelInterleaveDatasetV4": 5},
}


@dataclass(frozen=True, eq=False)
class Capture:
    """Something of the client's that a program uses: a variable, a lookup table or a tensor."""

    node: str
    handle: tf.Tensor
    used_by: frozenset[str]  # These are the types of the ops that may be given it.
    table_types: tuple[tf.DType, tf.DType] | None  # A table's keys and values have these types.

    @property
    def is_written(self) -> bool:
        return self.handle.dtype == tf.resource and not self.used_by <= READERS


class Users:
    """Knows the nodes that take each tensor, in every function of a library."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._takers = defaultdict[tuple[str, str], list[tuple[NodeDef, int, int]]](list)
        for name, function in library.items():
            for node in function.node_def:
                inputs = [it for it in node.input if not it.startswith("^")]
                for at, tensor in enumerate(inputs):
                    self._takers[name, tensor].append((node, at, at - len(inputs)))

    def capture(self, node: str, handle: tf.Tensor, function: str, argument: str) -> Capture:
        users = list(self._of(function, argument)) if handle.dtype == tf.resource else []
        types = {
            (tf.as_dtype(it.attr["Tin"].type), tf.as_dtype(it.attr["Tout"].type))
            for it in users
            if it.op in ("LookupTableFindV2", "LookupTableInsertV2")
        }
        ops = frozenset(it.op for it in users)
        return Capture(node, handle, ops, types.pop() if len(types) == 1 else None)

    def only_reads(self, loop: Node, at: int) -> bool:
        """Whether a loop leaves the resource that is one of its inputs as it is."""
        names = called_functions(loop.attr)
        arguments = [self._library[it].signature.input_arg[at].name for it in names]
        return all(it.op in READERS for each in map(self._of, names, arguments) for it in each)

    def _of(self, function: str, resource: str) -> Iterator[NodeDef]:
        """The nodes that may be given a resource, in a function or in those that it calls."""
        for node, at, from_end in self._takers[function, resource]:
            callees = called_functions(node.attr)
            for callee in callees:
                signature = self._library[callee].signature
                arguments = list(signature.input_arg)
                if node.op in _LATER_INPUTS:
                    arguments = [arguments[from_end + _LATER_INPUTS[node.op]]]
                for argument in arguments:
                    if argument.type == tf.resource:
                        yield from self._of(callee, argument.name)
                returned = [it.type for it in signature.output_arg]
                if node.op not in LOOPS and tf.resource.as_datatype_enum in returned:
                    yield node  # It may come out again, and we do not follow it.
            if node.op in ("Identity", "IdentityN", *LOOPS):
                yield from self._of(function, f"{node.name}:output:{at}")
            elif not callees:
                yield node
