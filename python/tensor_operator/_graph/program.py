"""A traced function as one flat graph, with the variables and tables that it uses."""

from dataclasses import dataclass, replace

from .captures import Capture
from .nodes import Library, Node, Tensor, needed


@dataclass(frozen=True, eq=False)
class Program:
    """A flat graph. Calls are inlined, while loops and branches stay functions in `library`."""

    nodes: list[Node]  # Each comes after those that it depends on.
    inputs: list[Node]  # These are the dense tensors that make up the arguments.
    captures: list[Capture]
    key: Node | None  # This is the input that `tf.random` draws from, if the program uses that.
    results: list[Tensor]
    effects: list[str]  # These nodes must run, though no result depends on them.
    library: Library

    @property
    def writes(self) -> bool:
        return any(it.is_written for it in self.captures)

    @property
    def ops(self) -> set[str]:
        """The types of its ops, also within loops and branches."""
        inner = (node.op for function in self.library.values() for node in function.node_def)
        return {*inner, *(it.op for it in self.nodes)}

    def without_inputs(self) -> "Program":
        """The program of those effects that depend on no input."""
        waiting = {it.name for it in self.inputs}
        for node in self.nodes:
            if not waiting.isdisjoint(node.predecessors):
                waiting.add(node.name)
        effects = [it for it in self.effects if it not in waiting]
        nodes = needed(self.nodes, effects)
        names = {it.name for it in nodes}
        captures = [it for it in self.captures if it.node in names]
        return replace(self, nodes=nodes, inputs=[], captures=captures, results=[], effects=effects)
