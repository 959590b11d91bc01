"""Counts to 50 on `ps` with ParameterServerStrategy. Takes the namespace of the cluster `demo`."""

import sys

import tensor_operator
import tensorflow as tf

resolver = tensor_operator.ClusterResolver("demo", namespace=sys.argv[1])
strategy = tf.distribute.ParameterServerStrategy(resolver)
coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
with strategy.scope():
    total = tf.Variable(0)
on_chief = tf.Variable(1)  # Workers read it by the reverse path.


@tf.function
def step():
    total.assign_add(on_chief, use_locking=True)


for _ in range(50):
    coordinator.schedule(step)
coordinator.join()
print(f"{resolver.cluster_spec().num_tasks('worker')} workers counted to {int(total)}")
