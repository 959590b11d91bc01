"""One operator at 20,000 tasks, beside itself at 2,000."""

import time
from functools import partial
from statistics import median
from typing import Any

from control_plane import ours, replace
from results import Row, alternate
from rig import (
    built_in_controllers_stopped,
    namespace,
    new_pods,
    operator,
    post_all,
    wait_for_quiet,
)
from support.kube import call

CLUSTERS = 5
MEMORY_LIMIT_MIB = 512
FIGURES = [
    ("a new leader, until it acts", "s", 11),
    ("a new leader's CPU time", "s", 11),
    ("one pod's deletion, until its successor exists", "ms", 11),
    ("CPU time to make the pods, with kube-controller-manager stopped", "s", 11),
    ("CPU time to make the pods, beside kube-controller-manager", "s", 11),
    ("CPU time that the benchmark takes to watch that", "s", None),
    ("peak memory", "MiB", 11),
]


def take_over(kube: Any, index: int) -> tuple[float, float, float]:
    """A new operator's time until it has replaced a missing pod, its CPU time and its memory."""
    call("DELETE", kube.path("pod", f"c0-worker-{index}"))
    wait_for_quiet()
    with new_pods(kube) as appeared:
        start = time.monotonic()
        with operator() as program:
            seconds = appeared.get(timeout=300) - start
            wait_for_quiet()
            return seconds, program.cpu_seconds(), program.peak_mib()


def make_pods(kube: Any, tasks: int) -> tuple[float, float, float]:
    """The operator's CPU time, this process's, and the operator's memory."""
    with operator() as program, new_pods(kube) as appeared:
        start = time.process_time()
        post_all([it for n in range(CLUSTERS) for it in ours(kube, f"c{n}", tasks // CLUSTERS)])
        for _ in range(tasks):
            appeared.get(timeout=300)
        # Our work is the same for every pod, so this shows how much the machine itself slows down.
        watching = time.process_time() - start
        wait_for_quiet()
        return program.cpu_seconds(), watching, program.peak_mib()


def figures_at(tasks: int) -> list[float]:
    """In the order of `FIGURES`."""
    with namespace() as kube, built_in_controllers_stopped():
        alone, _, _ = make_pods(kube, tasks)
    with namespace() as kube:
        beside, watching, memory = make_pods(kube, tasks)
        seconds, cpu, peaks = zip(*(take_over(kube, index) for index in range(3)), strict=True)
        with operator():
            reaction = replace(kube, "c1", mark_ready=False)
    return [median(seconds), median(cpu), reaction, alone, beside, watching, max(memory, *peaks)]


def scale(repeats: int) -> list[Row]:
    runs = {"tenth": partial(figures_at, 2_000), "whole": partial(figures_at, 20_000)}
    samples = alternate(repeats, runs)
    rows = []
    for at, (name, unit, bound) in enumerate(FIGURES):
        tenth, whole = ([sample[at] for sample in samples[run]] for run in runs)
        rows.append(Row(f"20,000 tasks: {name}", unit, whole, "at 2,000", tenth, bound))
    limit = "the chart's limit"
    return [*rows, Row(rows[-1].measure, "MiB", rows[-1].ours, limit, [MEMORY_LIMIT_MIB], 1)]
