"""The Keras example, as a program whose training cannot end before a test has disturbed it."""

import subprocess
from contextlib import contextmanager

from support import ROOT
from support.steering import Program


class HeldTraining:
    """Twelve epochs, each of which begins only when asked, as all can be over within a second.

    While an epoch waits, the client stays in `fit`, keeps its workers and asks for more.
    """

    def __init__(self, program):
        self._program, self.process = program, program.process

    def begin_epoch(self):
        """Returns once the epoch before has ended, and the next one is under way."""
        print(file=self.process.stdin, flush=True)
        self._program.expect("^Epoch")

    def finish(self, seconds=90):
        """Lets the other epochs run, and returns the accuracy and the weights' fingerprint."""
        self.process.stdin.close()
        return self._program.expect("^Keras accuracy: .*", seconds)[0]


@contextmanager
def held_training(namespace):
    """Starts the example on the cluster `demo`."""
    scripts = ROOT / "tests/support/programs/hold_epochs.py", ROOT / "examples/keras_fit/train.py"
    arguments = "demo", f"--namespace={namespace}", "--epochs=12"
    program = Program.python("-u", *scripts, *arguments, stdin=subprocess.PIPE)
    with program, program.process.stdin:
        yield HeldTraining(program)
