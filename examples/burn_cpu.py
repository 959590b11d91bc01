"""Keeps a cluster's workers busy until it is stopped: python burn_cpu.py NAME [NAMESPACE]"""

import signal
import sys
import threading

import tensor_operator
import tensorflow as tf


def multiply(seed: tf.Tensor) -> tf.Tensor:
    matrix = tf.random.stateless_normal([700, 700], [seed, 0])
    for _ in range(10):
        matrix = tf.tanh(matrix @ matrix)
    return tf.reduce_mean(matrix)


def main() -> None:
    stopping = threading.Event()

    # TensorFlow can lose a KeyboardInterrupt, so a signal only sets a flag. A second one kills.
    def stop(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stopping.set()

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    work = tf.function(multiply)
    namespace = sys.argv[2] if len(sys.argv) > 2 else None
    done = 0
    with tensor_operator.connect(sys.argv[1], namespace=namespace) as it:
        while not stopping.is_set():
            done += len(list(it.map(work, range(16), progress=False)))
    print(f"{done} items were computed, and none failed")


if __name__ == "__main__":
    main()
