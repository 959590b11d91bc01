"""Running kubectl-tensor as a user does."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from support.kube import PROGRAMS, eventually, run

PROGRAM = PROGRAMS / "kubectl-tensor"


def on_path(**more):
    """An environment in which kubectl finds the plugin."""
    return os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"} | more


def tensor(*arguments, **options):
    return run(PROGRAM, *arguments, **options)


def refusal(*arguments, code=1, **options):
    """The one line with which a command fails."""
    result = tensor(*arguments, check=False, **options)
    assert (result.returncode, result.stdout) == (code, ""), result
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line.removeprefix("error: ")


class Running:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def output(self):
        return self.log.read_text()

    def until(self, text, times=1):
        def printed():
            ended = self.process.poll() is not None
            found = self.output().count(text) >= times
            assert found or not ended, self.output()
            return found

        eventually(printed, repr(text))
        return self.output()


@contextlib.contextmanager
def running(*command, **options):
    """A command that goes on until it is stopped."""
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        try:
            yield Running(process, Path(log.name))
        finally:
            process.terminate()
