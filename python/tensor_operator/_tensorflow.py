"""Imports TensorFlow, and wraps those of its private calls that tracing and sessions need.

The others are in `_transport/watch.py` and `_transport/eager/context.py`.
"""

import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from ._errors import ClusterError

try:
    import tensorflow
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "tensor_operator needs TensorFlow: pip install tensorflow", name="tensorflow"
    ) from None
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.core.function.polymorphism.function_type import FunctionType
from tensorflow.python.eager import context, executor
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.framework import errors_impl, op_def_registry
from tensorflow.python.types import core as types

# The other modules import it from here, so that its absence has one message.
tf: Any = tensorflow
ConcreteFunction: TypeAlias = types.ConcreteFunction
PolymorphicFunction: TypeAlias = types.PolymorphicFunction

OLDEST, NEWEST = (2, 19), (2, 22)
_SUPPORTED = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
# Under the name that TensorFlow starts with, tensors made before connecting stay usable.
CLIENT_JOB = "localhost"
CLIENT_DEVICE = f"/job:{CLIENT_JOB}/replica:0/task:0/device:CPU:0"
VERSION_FILE = "ram://tensor-worker/tensorflow-version"
STABLEHLO_NODE = "stablehlo_"  # The name of a node that `call_stablehlo` makes starts with this.


class _ChangeLock:
    """Keeps traces apart from changes of TensorFlow's cluster, whose newcomers would miss them."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._held = threading.local()

    def __enter__(self) -> None:
        self._lock.acquire()
        self._held.times = getattr(self._held, "times", 0) + 1

    def __exit__(self, *_: object) -> None:
        self._held.times -= 1
        self._lock.release()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Lets a trace wait for a change, as it must when it makes the first variable on `ps`."""
        times = range(getattr(self._held, "times", 0))
        for _ in times:
            self.__exit__()
        try:
            yield
        finally:
            for _ in times:
                self.__enter__()


change_lock = _ChangeLock()
# None is ever freed. The traceback of an error in an iterator points to it, and uses it at its end.
_spare_executors: list[executor.Executor] = []


def is_supported(version: str) -> bool:
    return OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST


def check_version(version: str = tf.__version__, module: Any = context) -> None:
    needed = ("context", "get_server_def", "set_server_def", "update_server_def")
    if missing := [name for name in needed if not hasattr(module, name)]:
        raise ClusterError(
            f"TensorFlow {version} lacks {', '.join(missing)}; install one of {_SUPPORTED}"
        )
    if not is_supported(version):
        warnings.warn(
            f"tensor_operator uses private calls of TensorFlow {_SUPPORTED},"
            f" and is untested with {version}",
            RuntimeWarning,
            stacklevel=2,
        )


@contextmanager
def apart_from_shared_executor() -> Iterator[None]:
    """For a caller's thread, whose iterators would otherwise wait for whatever any task owes."""
    current = context.context()
    try:
        own = _spare_executors.pop()
    except IndexError:
        own = executor.new_executor(enable_async=False)
    before, current.executor = current.executor, own
    try:
        yield
    finally:
        current.executor = before
        own.clear_error()
        _spare_executors.append(own)


def device_is_chosen() -> bool:
    """Whether the caller is inside a `tf.device` scope that names a job or a kind of device."""
    return bool(context.context().device_name)


def nodes_of(concrete: ConcreteFunction) -> list[NodeDef]:
    """The nodes of a function, and of those that it calls."""
    bodies = [concrete.function_def, *concrete.graph.as_graph_def().library.function]
    return [node for body in bodies for node in body.node_def]


def operations(concrete: ConcreteFunction) -> set[str]:
    return {it.op for it in nodes_of(concrete)}


def stateful_operations(concrete: ConcreteFunction) -> set[str]:
    definitions = map(op_def_registry.get, operations(concrete))
    return {it.name for it in definitions if it is not None and it.is_stateful}


def for_any_rows(spec: Any) -> Any:
    return spec._unbatch()._batch(None)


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
    more_inputs: Sequence[tensorflow.Tensor],
) -> list[tensorflow.Tensor]:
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


def call_stablehlo(
    name: str,
    module: bytes,
    inputs: Sequence[tensorflow.Tensor],
    results: Sequence[tensorflow.TensorSpec],
) -> list[tensorflow.Tensor]:
    """In a trace, has XLA run a module's `main` on whichever device the node gets."""
    outputs = gen_xla_ops.xla_call_module(
        args=inputs,
        version=9,  # This is the latest calling convention that TensorFlow 2.19 knows.
        module=module,
        Sout=[it.shape for it in results],
        Tout=[it.dtype for it in results],
        platforms=["CPU"],
        disabled_checks=["platform"],
        name=f"{STABLEHLO_NODE}{name}",
    )
    return list(outputs) if results else []


def variable_spec(handle: tensorflow.Tensor) -> tensorflow.TensorSpec | None:
    """What a resource holds, if it is a variable."""
    data = getattr(handle, "_handle_data", None)
    if data is None or len(data.shape_and_type) != 1:
        return None
    return tf.TensorSpec(data.shape_and_type[0].shape, data.shape_and_type[0].dtype)


def age_of(handle: tensorflow.Tensor) -> int:
    """A number that orders variables by when they were made."""
    return int(handle._id)


def is_local(tensor: tensorflow.Tensor) -> bool:
    """Whether an eager tensor, or the variable that it is the handle of, is in this process."""
    return f"/job:{CLIENT_JOB}/" in tensor.device


def view_of(tensor: tensorflow.Tensor) -> np.ndarray:
    """A local tensor's values without a copy. While the view lives, no variable overwrites them."""
    return np.asarray(tensor._numpy(), tensor.dtype.as_numpy_dtype)


def blank(shape: Sequence[int], dtype: tensorflow.DType) -> tuple[tensorflow.Tensor, np.ndarray]:
    """A new local tensor, and an array through which it can be filled."""
    with tf.device(CLIENT_DEVICE):
        tensor = tf.fill(shape, np.zeros((), dtype.as_numpy_dtype))
    view = view_of(tensor)
    assert view.size == 0 or view.ctypes.data == view_of(tensor).ctypes.data, "it is a copy"
    return tensor, view


def error_for(code: int, message: str) -> Exception:
    """The exception that TensorFlow raises for a status."""
    return errors_impl.exception_type_from_error_code(code)(None, None, message)  # type: ignore[no-any-return]


def lacking_op(error: BaseException) -> str | None:
    """The name of an op that a task's TensorFlow lacks, if that is the error."""
    found = re.search(r"Op type not registered '(?!__inference_)(\w+)'", str(error))
    return found[1] if found else None


def failing_stablehlo(error: BaseException) -> str | None:
    """The name that `call_stablehlo` was given, if the error is from its node."""
    found = re.search(rf"\b{STABLEHLO_NODE}(\w+?)(_\d+)*\b", str(error))
    return found[1] if found else None


def era_of_seed() -> object:
    """An object that stays the same until the program sets TensorFlow's seed."""
    return getattr(context.context(), "_rng", None)


def stages_of(dataset: tensorflow.data.Dataset) -> Iterator[ConcreteFunction]:
    """The functions that a dataset calls, such as those given to `map`."""
    yield from (it.function for it in dataset._functions())
    for source in dataset._inputs():
        yield from stages_of(source)


def sources_of(dataset: tensorflow.data.Dataset) -> list[tensorflow.data.Dataset]:
    return list(dataset._inputs())


def tensors_in(dataset: tensorflow.data.Dataset) -> list[tensorflow.Tensor] | None:
    """What `Dataset.from_tensors` was given, if that made this dataset."""
    return list(dataset._tensors) if type(dataset).__name__ == "_TensorDataset" else None
