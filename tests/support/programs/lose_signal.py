"""Runs a script, and signals it during its first item: lose_signal.py SIGNAL SCRIPT [ARGUMENT...]

Any KeyboardInterrupt that follows is dropped, as happens now and then inside TensorFlow.
"""

import runpy
import signal
import sys
from contextlib import suppress

from tensor_operator import Cluster

submit = Cluster.submit
number = signal.Signals[sys.argv[1]]


def signal_and_submit(*args, **kwargs):
    Cluster.submit = submit
    with suppress(KeyboardInterrupt):
        signal.raise_signal(number)
    return submit(*args, **kwargs)


Cluster.submit = signal_and_submit
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
