"""The Keras example on real pods, which come and go without changing one bit of its weights."""

import signal

from support import eventually
from support.keras_example import held_training
from support.steering import Demo, cut_port_forward


def test_the_weights_are_those_of_one_worker(namespace):
    def kill(task):
        job = task.split("-")[0]
        before = demo.identities(job)[0]
        demo.kill_process(task)
        eventually(lambda: demo.identities(job)[0] != before, "a new " + task)

    def roll():
        # The client is held still until the drain has begun, so that the drain lasts to be seen.
        training.process.send_signal(signal.SIGSTOP)
        demo.patch("tc", "demo", {"spec": {"restartedAt": {"worker": "now"}}})
        eventually(lambda: demo.get("tp", "demo-worker")["status"]["drainingReplicas"], "a drain")
        training.process.send_signal(signal.SIGCONT)

    demo = Demo(namespace, workers=1)
    with held_training(namespace) as alone:
        expected = alone.finish()
    demo.resize(3)
    with held_training(namespace) as training:
        for event in (
            lambda: kill("worker-0"),
            lambda: cut_port_forward(training.process.pid),
            lambda: kill("ps-0"),
            roll,
        ):
            # The first epoch recovers from the event before, and the second meets this one.
            training.begin_epoch()
            training.begin_epoch()
            event()
        assert training.finish() == expected
