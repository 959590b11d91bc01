"""What the tests of `start` share."""

import functools
import os
import sys

from support.kube import LOCAL_CLUSTER, ROOT, run


@functools.cache
def load_driver_image():
    """It is large, so only a cluster whose tests need it gets it."""
    script = LOCAL_CLUSTER
    if (
        "tensor-driver:dev"
        not in run(script, "enter", "ctr", "-n", "k8s.io", "images", "ls").stdout
    ):
        run(script, "load", ROOT / "build/images/tensor-driver.tar")


def command(kube, verb, *arguments, **options):
    """Runs the package's command in a process of its own, as another machine would."""
    program = (sys.executable, "-m", "tensor_operator", verb, "-n", kube.namespace)
    return run(
        *program, *arguments, env=os.environ | {"PYTHONPATH": str(ROOT / "python")}, **options
    )
