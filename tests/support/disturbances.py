"""Faults and changes of a loopback cluster, and a callback that makes them during `fit`."""

import time

import keras

from support.models import LABELS, X

FIT = {"x": X, "y": LABELS, "batch_size": 8, "verbose": 0}


def start(operator, workers, ps=True):
    for job, index in [("ps", 0)] * ps + [("worker", index) for index in range(workers)]:
        operator.add(job, index)


def events(operator):
    def count():
        return sum(job == "worker" for job, _ in operator.workers)

    def kill_all():
        for worker in operator.workers.values():
            worker.kill()
        return list(operator.workers)

    def roll():
        for index in reversed(range(count())):
            operator.drain("worker", index)
            operator.add("worker", index)

    return {
        "grow": lambda: count() < 3 and operator.add("worker", count()),
        "shrink": lambda: count() > 1 and operator.drain("worker", count() - 1),
        "roll": roll,
        "kill a worker": lambda: operator.replace("worker", 0),
        "kill every task": lambda: [operator.replace(*it) for it in kill_all()],
        "kill ps": lambda: ("ps", 0) in operator.workers and operator.replace("ps", 0),
        "cut the port-forward": operator.reopen_forward,
        "restart the gateway": operator.restart_gateway,
    }


class Disturb(keras.callbacks.Callback):
    """Starts one event in each epoch, beside the training, which waits for it only at its end."""

    def __init__(self, actions, beside, chance):
        super().__init__()
        self.actions, self.beside, self.chance = list(actions), beside, chance

    def on_epoch_begin(self, epoch, logs=None):
        action, delay = self.actions.pop(0), self.chance.uniform(0, 0.15)
        self.happening = self.beside.submit(lambda: time.sleep(delay) or action())

    def on_epoch_end(self, epoch, logs=None):
        self.happening.result()
