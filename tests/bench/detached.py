"""A script that `start` runs in the cluster, beside the same script run in other ways."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import tensor_operator
from data_plane import bare_pod_seconds, demo_cluster
from results import Row, alternate
from rig import wait_for_quiet
from support import ROOT, eventually
from support.loopback import NO_CLOUD
from support.runs import load_driver_image

# It prints the time of its first step, and the steps a second of all its later epochs.
SCRIPT = """
import sys, time, keras, numpy as np, tensor_operator
from tensor_operator._runs import current
from trainer import MODELS

model, way, steps, epochs = sys.argv[1:]
made, rows = MODELS[model](keras)
made.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
x = np.random.rand(rows * int(steps), *made.input_shape[1:]).astype("float32")
ends, first = [], []
hooks = keras.callbacks.LambdaCallback(
    on_epoch_end=lambda epoch, logs: ends.append(time.time()),
    on_train_batch_end=lambda batch, logs: first or first.append(time.time()),
)
options = {"batch_size": rows, "epochs": int(epochs), "verbose": 0, "callbacks": [hooks]}
if way == "Keras alone":
    made.fit(x, np.zeros(len(x)), **options)
else:
    with tensor_operator.connect("demo") as cluster:
        if way == "no snapshots":
            current.run = None
        cluster.fit(made, x, np.zeros(len(x)), **options)
print([first[0], int(steps) * (len(ends) - 1) / max(1e-9, ends[-1] - ends[0])])
"""


def detached(repeats: int) -> list[Row]:
    load_driver_image()
    with demo_cluster(workers=2) as demo, tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "script.py")).write_text(SCRIPT)
        Path(folder, "trainer.py").write_bytes(
            (ROOT / "tests/bench/programs/trainer.py").read_bytes()
        )

        def settle() -> None:
            eventually(lambda: len(demo.list("pod")) == 4, "end of the other pods")
            wait_for_quiet()

        def in_a_run(*arguments: str) -> tuple[float, float]:
            """The command is timed, with its own imports."""
            settle()
            variables = [f"--env={name}={value}" for name, value in NO_CLOUD.items()]
            start = ["-m", "tensor_operator", "start", "-n", demo.namespace, *variables, "demo"]
            began, name = time.time(), python(*start, str(script), "--", *arguments).strip()
            run = tensor_operator.attach(name, namespace=demo.namespace)
            run.wait(600, progress=False)
            first, rate = json.loads(list(run.logs())[-1])
            run.delete()
            return first - began, rate

        def here() -> float:
            settle()
            began = time.time()
            return (
                float(json.loads(python(str(script), "small", "Keras alone", "1", "1"))[0]) - began
            )

        def bare() -> float:
            settle()
            spec = demo.pods()[0]["spec"]
            return bare_pod_seconds(
                demo, {key: it for key, it in spec.items() if key != "nodeName"}
            )

        starts = {
            "ours": lambda: in_a_run("small", "run", "1", "1")[0],
            "local": here,
            "bare": bare,
        }
        alternate(1, starts)
        seconds = alternate(max(5, repeats), starts)
        bound = [2 * a + b for a, b in zip(seconds["local"], seconds["bare"], strict=True)]
        baseline = "twice the script on Keras alone, and a bare pod's start"
        rows = [Row("From `start` to the first step", "s", seconds["ours"], baseline, bound, 1)]
        trainings = {"a small model": ("small", "200", "8"), "ResNet-18": ("resnet", "12", "5")}
        for name, (model, *length) in trainings.items():
            ways = {it: partial(in_a_run, model, it, *length) for it in ("run", "no snapshots")}
            ours, plain = ([rate for _, rate in it] for it in alternate(repeats, ways).values())
            measure, peer = f"`fit` of {name} in a run", "in that pod with no snapshots"
            rows.append(Row(measure, "steps/s", ours, peer, plain, at_least=0.95))
    return rows


def python(*arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(ROOT / "python")}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stdout
