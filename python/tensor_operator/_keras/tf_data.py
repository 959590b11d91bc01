"""TensorFlow's private calls on the datasets and iterators that feed Keras' loops."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf
from tensorflow.python.eager import context, executor

from .._tensorflow import ConcreteFunction

# No executor is ever freed, as the traceback of an iterator's error may still use it.
_spare_executors: list[executor.Executor] = []


@contextmanager
def apart_from_shared_executor() -> Iterator[None]:
    """Gives this thread its own executor, so that its iterators wait for no remote op."""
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


def for_any_rows(spec: tf.TypeSpec) -> tf.TypeSpec:
    return spec._unbatch()._batch(None)


def stages_of(dataset: tf.data.Dataset) -> Iterator[ConcreteFunction]:
    """The functions that a dataset calls, such as those given to `map`."""
    yield from (it.function for it in dataset._functions())
    for source in dataset._inputs():
        yield from stages_of(source)


def sources_of(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    return list(dataset._inputs())


def tensors_in(dataset: tf.data.Dataset) -> list[tf.Tensor] | None:
    """What `Dataset.from_tensors` was given, if that made this dataset."""
    return list(dataset._tensors) if type(dataset).__name__ == "_TensorDataset" else None
