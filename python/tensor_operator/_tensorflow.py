"""Imports TensorFlow, checks its version, and wraps its private calls on eager tensors."""

from typing import Any, TypeAlias

import numpy as np

from ._errors import ClusterError
from ._version_range import VersionRange

try:
    import tensorflow
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "tensor_operator needs TensorFlow: pip install tensorflow", name="tensorflow"
    ) from None
from tensorflow.python.eager import context
from tensorflow.python.framework import errors_impl
from tensorflow.python.types import core as types

# The public modules import it from here, so that its absence has one message.
tf: Any = tensorflow
ConcreteFunction: TypeAlias = types.ConcreteFunction
PolymorphicFunction: TypeAlias = types.PolymorphicFunction
Function: TypeAlias = "ConcreteFunction | PolymorphicFunction"

SUPPORTED = VersionRange("TensorFlow", (2, 19), (2, 22))
# Under the name that TensorFlow starts with, tensors made before connecting stay usable.
CLIENT_JOB = "localhost"
CLIENT_DEVICE = f"/job:{CLIENT_JOB}/replica:0/task:0/device:CPU:0"
VERSION_FILE = "ram://tensor-worker/tensorflow-version"


def check_version(version: str = tf.__version__, module: object = context) -> None:
    needed = ("context", "get_server_def", "set_server_def", "update_server_def")
    if missing := [name for name in needed if not hasattr(module, name)]:
        lacking = ", ".join(missing)
        raise ClusterError(f"TensorFlow {version} lacks {lacking}; install one of {SUPPORTED}")
    if not SUPPORTED.has(version):
        SUPPORTED.warn(version)


def device_is_chosen() -> bool:
    """Whether the caller is inside a `tf.device` scope that names a job or a kind of device."""
    return bool(context.context().device_name)


def is_local(tensor: tensorflow.Tensor) -> bool:
    """Whether an eager tensor, or the variable that it is the handle of, is in this process."""
    return f"/job:{CLIENT_JOB}/" in tensor.device


def view_of(tensor: tensorflow.Tensor) -> np.ndarray:
    """A local tensor's values without a copy. While the view lives, no variable overwrites them."""
    return np.asarray(tensor._numpy(), tensor.dtype.as_numpy_dtype)


def error_for(code: int, message: str) -> Exception:
    """The exception that TensorFlow raises for a status."""
    return errors_impl.exception_type_from_error_code(code)(None, None, message)  # type: ignore[no-any-return]
