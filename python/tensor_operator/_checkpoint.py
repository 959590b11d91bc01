"""Saves and restores TensorFlow checkpoints, on a task where the storage is its own, or else here.

`tf.train.Checkpoint` opens its files in the client too, which has no s3://.

A checkpoint is data files and an index, which says how many of them there are, and that number is
in their names. Saves to one prefix use one data file and two in turn. So none touches a file that
the present index leads to, and writing the new index is the one step that replaces the checkpoint.
"""

import glob
import os
import posixpath
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import tensorflow as tf

from ._keras import Shadows, is_jax_variable
from ._tensorflow import CLIENT_DEVICE

# What can be saved: a variable, a model, or variables as an iterable or as a mapping by name.
Variables: TypeAlias = object
Prefix: TypeAlias = str | os.PathLike[str]
_Named: TypeAlias = dict[str, tf.Variable]
# An index starts with three lengths, and then a header whose first field counts the data files.
_COUNT_AT, _ONE_FILE = 3, b"\x08\x01"


@dataclass(frozen=True)
class StorageJob:
    """The job whose task reads and writes remote checkpoints, with its persistent volumes."""

    volumes: Sequence[str]
    run: Callable[[Callable[[], object]], object]  # This calls a `tf.function` there.

    def can_reach(self, prefix: str) -> bool:
        path = PurePosixPath(posixpath.normpath(prefix))
        return "://" in prefix or any(PurePosixPath(it) in path.parents for it in self.volumes)


def save(where: Prefix, variables: Variables, storage: StorageJob) -> None:
    prefix = _text_of(where)
    with closing(Shadows()) as shadows:
        named = _named(variables, shadows) | _optimizer_state(variables, shadows, builds=False)
        _save(prefix, named, storage)


def _save(prefix: str, named: _Named, storage: StorageJob) -> None:
    if storage.can_reach(prefix):
        storage.run(tf.function(lambda: _write(prefix, named, prefix), autograph=False))
        return
    folder, name = os.path.split(os.path.abspath(os.path.expanduser(prefix)) + ".index")
    os.makedirs(folder, exist_ok=True)
    stem = name.removesuffix(".index")
    with tempfile.TemporaryDirectory(dir=folder) as staging, tf.device(CLIENT_DEVICE):
        _write(os.path.join(staging, stem), named, os.path.join(folder, stem))
        for file in sorted(Path(staging).iterdir(), key=lambda it: it.name == name):
            file.replace(Path(folder, file.name))


def restore(where: Prefix, variables: Variables, storage: StorageJob) -> None:
    prefix = _text_of(where)

    def read(wanted: _Named) -> None:
        if storage.can_reach(prefix):
            storage.run(tf.function(lambda: _read(prefix, wanted), autograph=False))
        else:
            _read(os.path.abspath(os.path.expanduser(prefix)), wanted, CLIENT_DEVICE)

    with closing(Shadows()) as shadows:
        named = _named(variables, shadows)
        if optimizer := _optimizer_state(variables, shadows, builds=True):
            with suppress(tf.errors.NotFoundError):  # The model may have had none when saved.
                return read(named | optimizer)
        read(named)


def _text_of(prefix: Prefix) -> str:
    text = os.fspath(prefix) if isinstance(prefix, str | os.PathLike) else None
    if not isinstance(text, str) or not text:
        raise ValueError(f"prefix must be a URL or a path, not {prefix!r}")
    if isinstance(prefix, os.PathLike) and text.startswith("s3:/"):
        return "s3://" + text[3:].lstrip("/")  # A Path has merged the slashes.
    return text.removeprefix("file://")


def _value_of(variable: object, shadows: Shadows) -> tf.Variable | None:
    if is_jax_variable(variable):
        return shadows.of(variable)
    value = variable if isinstance(variable, tf.Variable) else getattr(variable, "value", None)
    return value if isinstance(value, tf.Variable) else None


def _named(variables: Variables, shadows: Shadows) -> _Named:
    listed = [variables] if _value_of(variables, shadows) is not None else variables
    listed = getattr(listed, "variables", listed)
    if not isinstance(listed, Iterable) or isinstance(listed, str | tf.Tensor):
        raise TypeError(f"variables must be a model, or variables, not {type(variables).__name__}")
    named: _Named = {}
    for key, variable in listed.items() if isinstance(listed, Mapping) else enumerate(listed):
        name, value = str(key), _value_of(variable, shadows)
        if value is None:
            raise TypeError(f"variables[{key!r}] is no variable, but {type(variable).__name__}")
        # TensorFlow keeps its header under the empty name, and ends the process at a second one.
        if not name or name in named:
            raise ValueError(f"each variable needs a name of its own, which {name!r} is not")
        named[name] = value
    if not named:
        raise ValueError("there are no variables to save or restore; a model must be built first")
    return named


def _optimizer_state(model: Variables, shadows: Shadows, *, builds: bool) -> _Named:
    optimizer = getattr(model, "optimizer", None)
    if optimizer is None or not (optimizer.built or builds):
        return {}
    if not optimizer.built:
        optimizer.build(model.trainable_variables)  # type: ignore[attr-defined]
    return {f"optimizer/{name}": it for name, it in _named(optimizer, shadows).items()}


def _after(op: tf.Operation | None) -> tf.Tensor:
    """A tensor that depends on an op, which TensorFlow would otherwise prune."""
    with tf.control_dependencies([op] if op else []):
        return tf.constant(True)


def _write_one(prefix: str, tensors: Sequence[tuple[str, tf.Tensor]]) -> tf.Tensor:
    names, values = zip(*tensors, strict=True)
    return _after(
        tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=values
        )
    )


def _write_two(prefix: str, tensors: Sequence[tuple[str, tf.Tensor]]) -> tf.Tensor:
    parts = {
        f"{prefix}.part-0": tensors[:1],
        f"{prefix}.part-1": tensors[1:] or [(f"{tensors[0][0]}/unused", tf.constant(0))],
    }
    with tf.control_dependencies([_write_one(*it) for it in parts.items()]):
        return _after(
            tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=[*parts], destination_prefix=prefix, delete_old_dirs=False
            )
        )


def _write(prefix: str, named: _Named, replaces: str) -> tf.Tensor:
    """Writes one data file or two, by the present index, which a retry must read anew."""
    index = f"{replaces}.index"
    pattern = glob.escape(index.replace(os.sep, "/")).replace("\\", "\\\\")
    present = tf.cond(
        tf.size(tf.io.matching_files(pattern)) > 0,
        lambda: tf.io.read_file(index),
        lambda: tf.constant(""),
    )
    count = tf.strings.substr(present + " " * _COUNT_AT, _COUNT_AT, len(_ONE_FILE))
    tensors = [(name, it.read_value()) for name, it in named.items()]
    ways = (partial(way, prefix, tensors) for way in (_write_two, _write_one))
    return tf.cond(count == _ONE_FILE, *ways)


def _read(prefix: str, named: _Named, device: str = "") -> bool:
    with tf.device(device):
        tensors = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=[*named],
            shape_and_slices=[""] * len(named),
            dtypes=[it.dtype for it in named.values()],
        )
    # No variable changes unless all of them fit.
    fitting = [
        tf.ensure_shape(tensor, it.shape, name=f"shape_of_variable_{at}")
        for at, (tensor, it) in enumerate(zip(tensors, named.values(), strict=True))
    ]
    with tf.control_dependencies(fitting):
        for tensor, it in zip(fitting, named.values(), strict=True):
            it.assign(tensor)
    return True
