"""An ordinary MultiWorkerMirroredStrategy script, which resumes from a checkpoint in /data."""

import os
import time
from pathlib import Path

import tensorflow as tf

STEPS = 40
strategy = tf.distribute.MultiWorkerMirroredStrategy()
index = strategy.cluster_resolver.task_id
with strategy.scope():
    weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)
step = tf.Variable(0)
checkpoint = tf.train.Checkpoint(weight=weight, step=step)
checkpoint.restore(tf.train.latest_checkpoint("/data/checkpoints-0"))
manager = tf.train.CheckpointManager(checkpoint, f"/data/checkpoints-{index}", max_to_keep=2)
print(f"starting from step {int(step)} with {strategy.num_replicas_in_sync} replicas")


@tf.function
def train():
    def replica():
        with tf.GradientTape() as tape:
            loss = (weight - 3.0) ** 2
        weight.assign_sub(0.1 * tape.gradient(loss, weight))

    strategy.run(replica)


while step < STEPS:
    train()
    step.assign_add(1)
    if step == STEPS // 2:
        manager.save()
        # The test may hold the run here, so that it can kill a worker at a known step.
        Path(f"/data/halfway-{index}").touch()
        while os.path.exists("/data/hold"):
            time.sleep(0.1)
print(f"weight {weight.numpy():.2f}")
