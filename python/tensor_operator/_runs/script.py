"""Runs the user's script in a run's pod, as `python SCRIPT` would. The supervisor starts this."""

import os
import random
import runpy
import signal
import sys
import traceback
from pathlib import Path

import numpy as np

from .._errors import VariablesLostError, WorkerLostError
from . import current
from .settings import Settings


def seed_the_unseeded(seed: int) -> None:
    """Has every pod of a run draw the same numbers, wherever the script would leave them to chance.

    Otherwise a new pod might split the data anew, and validate on rows that it has trained on.
    """
    source = random.Random(seed)
    random.seed(source.getrandbits(128))
    np.random.seed(source.getrandbits(32))
    # NumPy's generators take their entropy from this function. Forked workers must not share it.
    names = vars(np.random.bit_generator)
    chance, names["randbits"] = names["randbits"], source.getrandbits
    os.register_at_fork(after_in_child=lambda: names.update(randbits=chance))


def main(settings_folder: Path, volume: Path) -> None:
    settings = Settings.read(settings_folder)
    current.run = current.CurrentRun(settings, volume)
    seed_the_unseeded(settings.seed)
    script = os.path.abspath(settings.script)
    sys.argv = [settings.script, *settings.args]
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        if isinstance(error, WorkerLostError | VariablesLostError):
            os.kill(os.getpid(), signal.SIGKILL)  # That is not its own error, so it is run again.
        sys.exit(1)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
