"""An ordinary ParameterServerStrategy script for every role, with an evaluator beside them."""

import os
import time

import tensorflow as tf

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
if resolver.task_type in ("ps", "worker"):
    tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id).join()
elif resolver.task_type == "evaluator":
    # The test holds the evaluator here until training has ended.
    while not os.path.exists("/data/score"):
        time.sleep(0.1)
    steps = tf.Variable(0.0)
    tf.train.Checkpoint(steps=steps).restore(tf.train.latest_checkpoint("/data"))
    print(f"scored {steps.numpy()}")
else:
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        steps = tf.Variable(0.0)
    step = tf.function(lambda: steps.assign_add(1.0))
    for _ in range(20):
        coordinator.schedule(step)
    coordinator.join()
    tf.train.Checkpoint(steps=steps).save("/data/model")
