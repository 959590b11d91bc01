"""Work for the tests to send."""

import tensorflow as tf


@tf.function
def square(x):
    return x * x


@tf.function
def hold(started, gate):
    """Makes the file `started`, and runs until the file `gate` exists."""
    tf.io.write_file(started, "")
    while tf.size(tf.io.matching_files(gate)) == 0:
        tf.raw_ops.Timestamp()
    return tf.constant("done")


def counting(count):
    """Returns counters on ps, and a function that adds one to the counter that it is given."""
    runs = tf.Variable(tf.zeros(count, tf.int32))

    @tf.function
    def run(item):
        runs.scatter_add(tf.IndexedSlices(1, item), use_locking=True)
        return item

    return runs, run


def values(results):
    return [result.numpy().tolist() for result in results]
