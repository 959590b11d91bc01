"""Runs a script whose Keras epochs each wait for a line of input: hold_epochs.py SCRIPT [ARG...]

Once the input ends, nothing waits. The wait is in the printing of "Epoch 1/12" and the like, and
not in a callback, so `fit` gets just the arguments that the script gives it.
"""

import runpy
import sys

write = sys.stdout.write


def wait_and_write(text):
    if text.startswith("Epoch "):
        sys.stdin.readline()
    return write(text)


sys.stdout.write = wait_and_write
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
