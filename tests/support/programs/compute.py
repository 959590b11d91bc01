"""Stock TensorFlow: compute.py IP SECONDS. One call that lasts that long, on the worker at IP."""

import sys

import tensorflow as tf

ip, seconds = sys.argv[1], float(sys.argv[2])
tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec({"worker": [f"{ip}:2222"]}))


@tf.function
def compute():
    end = tf.timestamp() + seconds
    total = tf.constant(0.0)
    while tf.timestamp() < end:
        total = tf.reduce_max(tf.ones([100, 100]) @ tf.fill([100, 100], total * 0 + 1))
    return total


with tf.device("/job:worker/task:0"):
    print(int(compute()), flush=True)
