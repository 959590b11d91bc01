"""The Keras example on real pods, which come and go without changing one bit of its weights."""

import signal

from support import ROOT, eventually
from support.steering import Demo, Program, cut_port_forward

EXAMPLE = ROOT / "examples/keras_fit/train.py"


def test_the_weights_are_those_of_one_worker(namespace):
    def train():
        return Program.python("-u", EXAMPLE, "demo", f"--namespace={namespace}", "--epochs=12")

    def kill(task):
        job = task.split("-")[0]
        before = demo.identities(job)[0]
        demo.kill_process(task)
        eventually(lambda: demo.identities(job)[0] != before, "a new " + task)

    def roll():
        # The client is held still until the drain has begun, so that training cannot end first.
        training.process.send_signal(signal.SIGSTOP)
        demo.patch("tc", "demo", {"spec": {"restartedAt": {"worker": "now"}}})
        eventually(lambda: demo.get("tp", "demo-worker")["status"]["drainingReplicas"], "a drain")
        training.process.send_signal(signal.SIGCONT)

    demo = Demo(namespace, workers=1)
    with train() as alone:
        expected = alone.expect("^Keras accuracy: .*")[0]
    demo.resize(3)
    with train() as training:
        for event in (
            lambda: kill("worker-0"),
            lambda: cut_port_forward(training.process.pid),
            lambda: kill("ps-0"),
            roll,
        ):
            training.expect_next("^Epoch")
            event()
        assert training.expect("^Keras accuracy: .*")[0] == expected
