"""Computations over a list of devices, which must come out the same wherever those are.

As a program, it saves the results of three local devices to the file that it is given.
"""

import hashlib
import itertools
import sys

import numpy as np
import tensorflow as tf
from tensorflow.python.distribute.parallel_device import parallel_device

MATRIX = np.arange(16, dtype=np.float32).reshape(4, 4) / 8
_collective_keys = itertools.count(1000)


def eager_ops(devices):
    value = tf.constant(MATRIX)
    for device in devices:
        with tf.device(device):
            value = tf.matmul(value, MATRIX) - 1
        assert value.device.startswith(device)
    return value.numpy()


def function_over_devices(devices):
    @tf.function
    def chain(value):
        for device in devices:
            with tf.device(device):
                value = tf.matmul(value, value) / 4
        return value

    return chain(tf.constant(MATRIX)).numpy()


def gradients(devices):
    with tf.device(devices[0]):
        weights = tf.Variable(MATRIX)
    with tf.GradientTape() as tape:
        value = weights
        for device in devices:
            with tf.device(device):
                value = tf.matmul(value, weights) / 4
        loss = tf.reduce_sum(value)
    return tape.gradient(loss, weights).numpy()


def all_reduce(devices):
    key = next(_collective_keys)
    tokens = []
    for device in devices:
        with tf.device(device):
            tokens.append(tf.Variable(0.0))

    @tf.function
    def reduce():
        sums = []
        for rank, (device, token) in enumerate(zip(devices, tokens, strict=True)):
            with tf.device(device):
                sums.append(
                    tf.raw_ops.CollectiveReduceV2(
                        input=tf.constant(MATRIX) * (rank + 1),
                        group_size=len(devices),
                        group_key=key,
                        instance_key=key,
                        ordering_token=[token.handle],
                        merge_op="Add",
                        final_op="Id",
                        timeout_seconds=60,
                    )
                )
        return sums

    return np.stack(reduce())


def on_parallel_device(devices):
    key = next(_collective_keys)
    parallel = parallel_device.ParallelDevice(devices)
    parts = parallel.pack([tf.constant(MATRIX * (rank + 1)) for rank in range(len(devices))])
    with parallel:
        total = tf.raw_ops.CollectiveReduce(
            input=parts * 2,
            group_size=len(devices),
            group_key=key,
            instance_key=key,
            merge_op="Add",
            final_op="Id",
            subdiv_offsets=[0],
            timeout_seconds=60,
        )
    return np.stack(parallel.unpack(total))


def dlpack_round_trip(devices):
    with tf.device(devices[-1]):
        remote = tf.square(MATRIX)
    with tf.device("/job:localhost/device:CPU:0"):  # DLPack shares memory, so it must be ours.
        capsule = tf.experimental.dlpack.to_dlpack(tf.identity(remote))
    back = tf.experimental.dlpack.from_dlpack(capsule)
    with tf.device(devices[0]):
        return (back + 1).numpy()


def large_tensor(devices):
    sent = tf.range(64 * 1024 * 1024, dtype=tf.int32)  # 256 MiB
    with tf.device(devices[-1]):
        result = sent * 3
    assert result.device.startswith(devices[-1])
    return np.frombuffer(hashlib.sha1(result.numpy()).digest(), np.uint8)


ALL = [
    eager_ops,
    function_over_devices,
    gradients,
    all_reduce,
    on_parallel_device,
    dlpack_round_trip,
    large_tensor,
]

if __name__ == "__main__":
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
    local = [f"/job:localhost/replica:0/task:0/device:CPU:{index}" for index in range(3)]
    np.savez(sys.argv[1], **{computation.__name__: computation(local) for computation in ALL})
