"""The messages of a worker's gRPC services, and tensors' way into and out of them.

TensorFlow's wheels lack these messages, so the fields that we use are declared here, under the
same numbers. Those of `tensor.Sessions` are in `worker/wire.proto`.
"""

from functools import cache

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.internal import builder
from google.protobuf.message import Message
from tensorflow.core.framework.device_attributes_pb2 import DeviceAttributes
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow.core.protobuf.named_tensor_pb2 import NamedTensorProto

from .._tensorflow import CLIENT_DEVICE, view_of

# Protobuf allows a message 2 GiB, and this leaves room for the names in it.
MOST_BYTES = 2**31 - 2**24
_FEW_ELEMENTS = 64
_KNOWN = {
    it.__name__: it.DESCRIPTOR for it in (GraphDef, ConfigProto, NamedTensorProto, DeviceAttributes)
}


def _message(name: str, **fields: tuple[int, str]) -> type[Message]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name=f"tensor_operator/{name}.proto",
        package="tensor_operator",
        syntax="proto3",
        dependency=[it.file.name for it in _KNOWN.values()],
    )
    message = file.message_type.add(name=name)
    for field, (number, declaration) in fields.items():
        *repeated, kind = declaration.split()
        message.field.add(
            name=field,
            number=number,
            label=kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL,
            type=kinds.TYPE_MESSAGE if kind in _KNOWN else kinds.Type.Value(f"TYPE_{kind.upper()}"),
            type_name=f".{_KNOWN[kind].full_name}" if kind in _KNOWN else None,
        )
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    # This is what generated code calls, and so it is in every Protobuf that TensorFlow accepts.
    classes: dict[str, type[Message]] = {}
    builder.BuildTopDescriptorsAndMessages(added, __name__, classes)
    return classes[name]


Empty = _message("Empty")
Status = _message("Status", devices=(1, "repeated DeviceAttributes"))
Create = _message("Create", graph=(1, "GraphDef"), config=(2, "ConfigProto"), target=(3, "string"))
Created = _message("Created", handle=(1, "string"), version=(2, "int64"))
Extend = _message("Extend", handle=(1, "string"), graph=(2, "GraphDef"), version=(3, "int64"))
Extended = _message("Extended", version=(4, "int64"))
Close = _message("Close", handle=(1, "string"))
Run = _message(
    "Run",
    handle=(1, "string"),
    feed=(2, "repeated NamedTensorProto"),
    fetch=(3, "repeated string"),
    target=(4, "repeated string"),
)
Ran = _message(
    "Ran", tensor=(1, "repeated NamedTensorProto"), code=(3, "int32"), error=(4, "string")
)
Hold = _message("Hold", handle=(1, "string"), is_master=(2, "bool"), container=(3, "string"))
Held = _message("Held", free_bytes=(1, "uint64"), kind=(2, "repeated string"))


def size_of(array: np.ndarray) -> int:
    """An array's size in bytes, with its strings."""
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype == object else 0)


def check_size(what: str, size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"{what} has {size / 1e9:.2f} GB, and one message between your program and a worker"
            f" may have {MOST_BYTES / 1e9:.2f} GB at most"
        )


@cache
def _number_of(dtype: np.dtype) -> int:
    return int(tf.as_dtype(dtype).as_datatype_enum)


def encode(array: np.ndarray, into: TensorProto) -> None:
    into.dtype = _number_of(array.dtype)
    into.tensor_shape.SetInParent()
    for size in array.shape:
        into.tensor_shape.dim.add(size=size)
    if array.dtype == object:
        into.string_val.extend(array.flat)
        return
    content = array.tobytes()
    # A tensor without content is all zeros, as a new optimizer's state is.
    if array.size < _FEW_ELEMENTS or np.frombuffer(content, np.uint8).any():
        into.tensor_content = content


def decode(tensor: TensorProto) -> np.ndarray:
    dtype, content = tf.as_dtype(tensor.dtype), tensor.tensor_content
    if dtype == tf.string:
        with tf.device(CLIENT_DEVICE):
            serialized = tf.constant(np.array(tensor.SerializeToString(), object))
            return view_of(tf.io.parse_tensor(serialized, dtype))
    if not content:
        return np.asarray(tf.make_ndarray(tensor))
    shape = [it.size for it in tensor.tensor_shape.dim]
    return np.frombuffer(content, dtype.as_numpy_dtype).reshape(shape)
