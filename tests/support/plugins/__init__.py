"""Compiles a worker's plugin, against the headers of conda-forge's TensorFlow."""

import os
import subprocess
from pathlib import Path

from support import ROOT

WITH_TOOLS = ROOT / "hack/with-tools"


def compile_plugin(name, folder):
    source = Path(__file__).with_name(name)
    (package,) = Path(os.environ["PYTHON_PREFIX"]).glob("lib/python3.??/site-packages/tensorflow")
    flags = ["-shared", "-fPIC", f"-I{package}/include", f"-L{package}"]
    output = ["-o", folder / f"{source.stem}.so", "-l:libtensorflow_framework.so.2"]
    subprocess.run([WITH_TOOLS, "build", "g++", *flags, source, *output], check=True)
