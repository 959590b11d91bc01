"""`fit` from a pod and from a laptop on a slow link, beside Keras alone and TensorFlow's strategy.

A training's first epoch traces, sends and warms up, and is never counted.
"""

import contextlib
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from subprocess import Popen
from typing import TypeVar

from data_plane import client, demo_cluster, program
from results import Row, alternate
from rig import Program
from support.loopback import IMAGE_VARIABLES
from support.slow_link import BYTES_A_SECOND, ROUND_TRIP_SECONDS, SlowLink
from support.steering import Demo, process_of

T = TypeVar("T")
RESNET_BYTES, LARGE_BYTES = 44.7e6, 400.3e6  # These are two models' trainable weights.


class Trainer:
    def __init__(self, process: "Popen[str]") -> None:
        self.process = process

    def epochs(self, **training: object) -> Iterator[float]:
        """Yields each epoch's steps a second, as it ends."""
        assert self.process.stdout is not None
        print(json.dumps(training), file=self.process.stdin, flush=True)
        while (line := self.process.stdout.readline()) != "\n":
            yield float(line)

    def rate(self, **training: object) -> float:
        return statistics.harmonic_mean(list(self.epochs(**training))[1:])

    def samples(self, sample: Callable[[], T], **training: object) -> list[T]:
        return [sample() for _ in self.epochs(**training)]


@contextlib.contextmanager
def trainer(kind: str, argument: str = "-", **variables: str) -> Iterator[Trainer]:
    """It is on a laptop if it is given a KUBECONFIG, and otherwise in the pods' network."""
    with program("trainer.py", kind, argument, **variables) as process:
        yield Trainer(process)


@contextlib.contextmanager
def slow_way_to_the_api_server() -> Iterator[tuple[SlowLink, str]]:
    """Yields the link, and a kubeconfig that leads through it."""
    config, port = Path(os.environ["KUBECONFIG"]).read_text(), os.environ["CLUSTER_PORT"]
    with contextlib.closing(SlowLink(int(port))) as link, tempfile.NamedTemporaryFile("w") as file:
        assert f"127.0.0.1:{port}" in config
        print(config.replace(f"127.0.0.1:{port}", f"127.0.0.1:{link.port}"), file=file, flush=True)
        yield link, file.name


@contextlib.contextmanager
def mirrored_pair(port: int, **variables: str) -> Iterator[Callable[..., float]]:
    """Two processes on loopback, which must both be told to train."""
    cluster = {"worker": [f"localhost:{port}", f"localhost:{port + 1}"]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": at}} for at in (0, 1)]
    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor())
        tasks = [
            stack.enter_context(trainer("mirrored", json.dumps(it), **variables)) for it in configs
        ]
        yield lambda **training: min(threads.map(lambda task: task.rate(**training), tasks))


def workers_of(demo: Demo) -> list[Program]:
    names = [f"worker-{it}.demo.{demo.namespace}." for it in demo.pods()]
    return [Program(process_of(it)) for it in names]


def against_peers(repeats: int) -> list[Row]:
    plain, normalised = (
        {"model": it, "epochs": 2, "steps": 8, "within": True}
        for it in ("convolutions", "normalised")
    )
    with demo_cluster(workers=2) as demo, trainer("cluster", demo.namespace) as ours:
        with (
            trainer("local") as local,
            mirrored_pair(23458) as shipped,
            mirrored_pair(23460, **IMAGE_VARIABLES) as alike,
        ):
            runs = {
                "ours": partial(ours.rate, **plain, shards=2),
                "local": partial(local.rate, **plain),
                "shipped": partial(shipped, **plain),
                "ours normalised": partial(ours.rate, **normalised, shards=2),
                "alike normalised": partial(alike, **normalised),
            }
            rates = alternate(repeats, runs)
        for workers, steps in [(1, 1), (8, 8)]:
            demo.resize(workers)
            rates[str(workers)] = list(
                ours.epochs(model="waiting", epochs=1 + repeats, steps=steps, shards=8)
            )[1:]
    measure, mirrored = (
        "`fit` of convolutions on 2 workers",
        "tf_keras under MultiWorkerMirroredStrategy",
    )
    return [
        Row(measure, "steps/s", rates["ours"], "Keras' own", rates["local"], at_least=0.8),
        Row(measure, "steps/s", rates["ours"], mirrored, rates["shipped"], at_least=1),
        Row(
            "`fit` of convolutions with BatchNormalization",
            "steps/s",
            rates["ours normalised"],
            f"{mirrored}, with our kernels and synchronised statistics",
            rates["alike normalised"],
            at_least=1,
        ),
        Row(
            "`fit` with BatchNormalization and shards that wait, on 8 workers",
            "steps/s",
            rates["8"],
            "on one",
            rates["1"],
            at_least=6.5,
        ),
    ]


def from_a_laptop(repeats: int) -> list[Row]:
    trainings = {"small": {"epochs": 4, "steps": 200}, "resnet": {"epochs": 3, "steps": 12}}
    with contextlib.ExitStack() as stack:
        demo = stack.enter_context(demo_cluster(workers=2))
        link, config = stack.enter_context(slow_way_to_the_api_server())
        with client("laptop", json.dumps({"namespace": demo.namespace}), KUBECONFIG=config) as user:
            item_seconds = [1 / user("one") for _ in range(1 + repeats)][1:]
        laptop = stack.enter_context(trainer("cluster", demo.namespace, KUBECONFIG=config))
        pod = stack.enter_context(trainer("cluster", demo.namespace))
        local = stack.enter_context(trainer("local"))
        step_bytes: dict[str, list[float]] = {it: [] for it in trainings}

        def far(model: str) -> float:
            epochs = [
                (it, sum(link.carried())) for it in laptop.epochs(model=model, **trainings[model])
            ]
            # The least is an epoch without a snapshot.
            moved = min(b - a for (_, a), (_, b) in pairwise(epochs))
            step_bytes[model].append(moved / trainings[model]["steps"] / 1000)
            return statistics.harmonic_mean([it for it, _ in epochs[1:]])

        runs = {"local": partial(local.rate, model="small", within=True, **trainings["small"])}
        for model, training in trainings.items():
            runs |= {
                f"far {model}": partial(far, model),
                model: partial(pod.rate, model=model, **training),
            }
        rates = alternate(repeats, runs)
        fetched = laptop.samples(
            lambda: (time.monotonic(), link.carried()[1]), model="4 MB", epochs=40, steps=100
        )
    (began, before), (ended, after) = fetched[0], fetched[-1]
    milliseconds = {it: [1000 / rate for rate in rates[it]] for it in ("far small", "local")}
    names = {"resnet": "ResNet-18", "small": "a small model"}
    return [
        *(
            Row(
                f"`fit` of {names[it]} over the slow link",
                "steps/s",
                rates[f"far {it}"],
                "from a pod",
                rates[it],
                at_least=bound,
            )
            for it, bound in [("resnet", 0.9), ("small", 0.8)]
        ),
        Row(
            "A small model's step over the slow link",
            "ms",
            milliseconds["far small"],
            "Keras' own",
            milliseconds["local"],
            at_most=2,
        ),
        *(
            Row(
                f"Over the link for a step of {names[it]}",
                "KB",
                step_bytes[it],
                "the target",
                [10],
                at_most=1,
            )
            for it in names
        ),
        Row(
            "The link's time on snapshots and logs, for 4 MB of weights",
            "s",
            [(after - before) / BYTES_A_SECOND],
            "the training's",
            [ended - began],
            at_most=0.1,
        ),
        Row(
            "One item of `map` over the slow link",
            "ms",
            [1000 * it for it in item_seconds],
            "a round trip",
            [1000 * ROUND_TRIP_SECONDS],
            at_most=1.5,
        ),
    ]


def on_jax(repeats: int) -> list[Row]:
    """Whole epochs are timed, with default settings."""
    trainings = {
        "convolutions": ("convolutions", 4),
        "resnet": ("ResNet-18", 8),
        "transformer": ("a transformer", 16),
        "recurrent": ("an LSTM", 40),
        "small": ("a small model", 150),
    }
    with contextlib.ExitStack() as stack:
        demo = stack.enter_context(demo_cluster(workers=2))
        _, config = stack.enter_context(slow_way_to_the_api_server())
        jax = partial(trainer, KERAS_BACKEND="jax")
        trainers = {
            "far": stack.enter_context(jax("cluster", demo.namespace, KUBECONFIG=config)),
            "pod": stack.enter_context(jax("cluster", demo.namespace)),
            "local": stack.enter_context(jax("local")),
        }
        runs = {
            f"{place} {model}": partial(it.rate, model=model, epochs=3, steps=steps)
            for model, (_, steps) in trainings.items()
            for place, it in trainers.items()
        }
        rates = alternate(repeats, runs)
    rows = []
    for model, (name, _) in trainings.items():
        far, pod, local = (rates[f"{it} {model}"] for it in trainers)
        measure = f"`fit` of {name} on JAX"
        rows += [
            Row(measure, "steps/s", pod, "Keras' own on JAX", local, at_least=0.8),
            Row(
                f"{measure} over the slow link",
                "steps/s",
                far,
                "from a pod",
                pod,
                at_least=0.9,
            ),
        ]
    return rows


def traffic(repeats: int) -> list[Row]:
    """It is the mean of all the steps after the first epoch, and so counts snapshots too."""

    def sent(worker: Program) -> int:
        counts = re.findall(r"eth0:(.*)", (worker.folder / "net/dev").read_text())[0]
        return int(counts.split()[8])

    rows, steps = [], 10
    with demo_cluster(workers=2) as demo, trainer("cluster", demo.namespace) as ours:
        for count in (2, 4, 8):
            demo.resize(count)
            workers = workers_of(demo)
            first, *_, last = ours.samples(
                lambda: list(map(sent, workers)),  # noqa: B023
                model="resnet",
                epochs=1 + repeats,
                steps=steps,
                shards=max(4, count),
            )
            most = max(b - a for a, b in zip(first, last, strict=True)) / (repeats * steps) / 1e6
            measure = f"The most that one of {count} workers sends in a step of ResNet-18"
            rows.append(
                Row(measure, "MB", [most], "its weights", [RESNET_BYTES / 1e6], at_most=2.5)
            )
    return rows


def memory(_: int) -> list[Row]:
    """Every process is new. Each training is long enough for snapshots of both kinds."""
    training, rows = {"model": "400 MB", "optimizer": "sgd", "epochs": 3}, []
    with trainer("local") as local:
        local.rate(**training, steps=4)
        alone = Program(local.process.pid).peak_mib()
    for shards, steps in [(4, 8), (16, 4)]:
        with demo_cluster(workers=2) as demo:
            with trainer("cluster", demo.namespace, KUBECONFIG=os.environ["KUBECONFIG"]) as ours:
                ours.rate(**training, steps=steps, shards=shards)
                own = Program(ours.process.pid).peak_mib()
            peak = max(it.peak_mib() for it in workers_of(demo))
        measure, weights = (
            f"peak memory for 400 MB of weights in {shards} shards",
            LARGE_BYTES / 2**20,
        )
        rows.append(
            Row(f"A worker's {measure}", "MiB", [peak], "the weights", [weights], at_most=5)
        )
        rows.append(Row(f"The client's {measure}", "MiB", [own], "Keras alone", [alone], at_most=1))
    return rows


MEASURES: dict[str, Callable[[int], list[Row]]] = {
    "fit": against_peers,
    "laptop": from_a_laptop,
    "jax": on_jax,
    "traffic": traffic,
    "memory": memory,
}
