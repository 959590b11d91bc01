"""Lets items that change variables share a call, and yet run once each.

The call logs each item's result on the task that has the variables. If the call fails, even
because its worker died, the log tells which items are done.
"""

import secrets
import threading
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ..._tensorflow import CLIENT_DEVICE


class ResultLog:
    """A queue of results on one task, which one call after another uses until one fails."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._done: list[np.ndarray] | None = None
        self._token = b""
        with tf.device(device):
            # It lasts as long as the connection. tf.queue's would call the task when collected.
            self._queue = tf.raw_ops.FIFOQueueV2(
                component_types=[tf.string], shapes=[()], shared_name=secrets.token_hex(8)
            )

    def begin(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The arguments for `run_logged`. The token tells this call's entries from older ones."""
        self._token = secrets.token_bytes(8)
        with tf.device(CLIENT_DEVICE):
            return self._queue, tf.constant(np.array(self._token, object))

    def close(self) -> list[np.ndarray]:
        """Stops the call, which a lost worker may still be running; returns its results so far."""
        with self._lock:
            if self._done is None:
                with tf.device(self._device):
                    tf.raw_ops.QueueCloseV2(handle=self._queue)
                    entries = _take_all(self._queue)
                with tf.device(CLIENT_DEVICE):
                    self._done = [
                        tf.io.parse_tensor(it.removeprefix(self._token), tf.string).numpy()
                        for it in tf.identity(entries).numpy()
                        if it.startswith(self._token)
                    ]
            return self._done


def _take_all(queue: tf.Tensor) -> tf.Tensor:
    count = tf.raw_ops.QueueSizeV2(handle=queue)
    return tf.raw_ops.QueueDequeueManyV2(handle=queue, n=count, component_types=[tf.string])[0]


def run_logged(
    body: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor, log: tf.Tensor, token: tf.Tensor
) -> tf.Tensor:
    """Maps `body` over `rows` in a graph. No item starts before the last one's result is noted."""

    def step(at: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        result = body(rows[at])
        graph = tf.compat.v1.get_default_graph()
        effects = [op for op in graph.get_operations() if op.op_def.is_stateful]
        with tf.control_dependencies(effects):
            entry = token + tf.io.serialize_tensor(result)
        noted = tf.raw_ops.QueueEnqueueV2(handle=log, components=[entry])
        with tf.control_dependencies([noted]):
            next_at = at + 1
        return next_at, results.write(at, result)

    with tf.control_dependencies([_take_all(log)]):
        count = tf.shape(rows)[0]
    start = (0, tf.TensorArray(tf.string, count))
    return tf.while_loop(lambda at, _: at < count, step, start, parallel_iterations=1)[1].stack()
