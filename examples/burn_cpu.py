"""Keeps a cluster's workers busy until it is stopped: python burn_cpu.py NAME [NAMESPACE]"""

import signal
import sys
from contextlib import suppress

import tensor_operator
import tensorflow as tf


def multiply(seed: tf.Tensor) -> tf.Tensor:
    matrix = tf.random.stateless_normal([700, 700], [seed, 0])
    for _ in range(10):
        matrix = tf.tanh(matrix @ matrix)
    return tf.reduce_mean(matrix)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    work = tf.function(multiply)
    namespace = sys.argv[2] if len(sys.argv) > 2 else None
    done = 0
    with (
        suppress(KeyboardInterrupt),
        tensor_operator.connect(sys.argv[1], namespace=namespace) as it,
    ):
        while True:
            done += len(list(it.map(work, range(16), progress=False)))
    print(f"{done} items were computed, and none failed")


if __name__ == "__main__":
    main()
