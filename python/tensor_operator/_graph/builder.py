"""Collects the nodes of a graph that grows, and hands out the part that has not been sent yet."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.graph_pb2 import GraphDef

from .nodes import (
    AttrLike,
    Library,
    Node,
    Tensor,
    attribute,
    called_functions,
    default_attributes,
    needed,
    output_ports,
    reachable_functions,
)


@cache
def _takes_container(op: str) -> bool:
    return "container" in default_attributes(op)


class Builder:
    """A graph under construction. Resources that name no container go into `container`."""

    def __init__(self, library: Library | None = None, *, container: str = "") -> None:
        self._container = container
        self._devices: dict[str, str] = {}
        self.library = {} if library is None else library
        self._count = 0
        self._unsent: dict[str, Node] = {}
        self._sent_functions: set[str] = set()
        self._shared: dict[tuple[object, ...], Tensor] = {}

    def add(
        self,
        op: str,
        inputs: Sequence[Tensor],
        device: str,
        /,
        *,
        name: str = "",
        after: Sequence[str] = (),
        **attr: AttrLike,
    ) -> Tensor:
        """Adds a node, and returns its first output. A number is added to its name."""
        values = {key: attribute(it) for key, it in attr.items()}
        if self._container and _takes_container(op) and not values.get("container", AttrValue()).s:
            values["container"] = attribute(self._container)
        after = self.gathered(after, but=device)
        self._count += 1
        node = Node(f"{name or op}_{self._count}", op, list(inputs), values, after, device=device)
        self._unsent[node.name], self._devices[node.name] = node, device
        return Tensor(node.name)

    def gathered(self, names: Sequence[str], *, but: str | None = None) -> list[str]:
        """One node for each device that waits for its nodes, as a wait across costs a call."""
        by_device = defaultdict[str, list[str]](list)
        for name in dict.fromkeys(names):
            by_device[self._devices[name]].append(name)
        for device, each in by_device.items():
            if device != but and each[1:]:
                each[:] = [self.add("NoOp", [], device, after=each).node]
        return [it for each in by_device.values() for it in each]

    def one_at_a_time(self, names: Sequence[str]) -> None:
        """Has each of these nodes wait for the one before it on its device."""
        last: dict[str, str] = {}
        for node in [self._unsent[it] for it in dict.fromkeys(names) if it in self._unsent]:
            node.after += [last[node.device]] if node.device in last else []
            last[node.device] = node.name

    def shared(self, op: str, inputs: Sequence[Tensor], device: str, /, **attr: AttrLike) -> Tensor:
        """As `add`, but a node that is there already is used again."""
        values = [(key, attribute(it).SerializeToString()) for key, it in sorted(attr.items())]
        key = (op, device, *inputs, *values)
        if key not in self._shared:
            self._shared[key] = self.add(op, inputs, device, name="", after=(), **attr)
        return self._shared[key]

    def constant(self, value: ArrayLike, dtype: tf.DType, device: str) -> Tensor:
        tensor = tf.make_tensor_proto(np.asarray(value, dtype.as_numpy_dtype))
        return self.shared("Const", [], device, value=AttrValue(tensor=tensor), dtype=dtype)

    def variable(self, name: str, dtype: tf.DType, device: str, container: str = "") -> Tensor:
        """The handle of a variable of any shape, by default in the builder's container."""
        kind = {"dtype": dtype, "shape": tf.TensorShape(None), "container": container}
        return self.shared("VarHandleOp", [], device, shared_name=name, **kind)

    def concat(self, pieces: Sequence[Tensor], axis: int, dtype: tf.DType, device: str) -> Tensor:
        if len(pieces) == 1:
            return pieces[0]
        inputs = [*pieces, self.constant(axis, tf.int32, device)]
        return self.shared("ConcatV2", inputs, device, T=dtype, N=len(pieces))

    def function(
        self, arguments: Mapping[Tensor, tf.DType], results: Sequence[tuple[Tensor, tf.DType]]
    ) -> AttrValue:
        """Adds to the library what computes these tensors from those, and returns a reference."""
        function, names = FunctionDef(), {it: it.node.lower() for it in arguments}
        function.signature.name = f"shard_{secrets.token_hex(8)}"
        function.signature.is_stateful = True
        for tensor, dtype in arguments.items():
            function.signature.input_arg.add(name=names[tensor], type=dtype.as_datatype_enum)
        inner = [it for it in self._unsent.values() if Tensor(it.name) not in arguments]
        for node in needed(inner, (it.node for it, _ in results)):
            ports = output_ports(node.op, default_attributes(node.op) | node.attr)
            names |= {
                Tensor(node.name, at): f"{node.name}:{it}" for at, (it, _) in enumerate(ports)
            }
            inputs = [*(names[it] for it in node.inputs), *(f"^{it}" for it in node.after)]
            function.node_def.add(
                name=node.name, op=node.op, input=inputs, attr=node.to_proto().attr
            )
        for at, (tensor, dtype) in enumerate(results):
            function.signature.output_arg.add(name=f"result_{at}", type=dtype.as_datatype_enum)
            function.ret[f"result_{at}"] = names[tensor]
        self.library[function.signature.name] = function
        return AttrValue(func={"name": function.signature.name})

    def take(self, roots: Iterable[str]) -> GraphDef:
        """The nodes and functions that these nodes need, and that no earlier call returned."""
        nodes = needed(list(self._unsent.values()), roots)
        for node in nodes:
            del self._unsent[node.name]
        graph = GraphDef(node=[it.to_proto() for it in nodes])
        graph.versions.producer = tf.version.GRAPH_DEF_VERSION
        called = (it for node in nodes for it in called_functions(node.attr))
        for name, function in reachable_functions(called, self.library).items():
            if name not in self._sent_functions:
                self._sent_functions.add(name)
                graph.library.function.append(function)
        return graph
