"""One operator at 20,000 tasks, beside itself at 2,000."""

import time
from functools import partial

from control_plane import ours, replace
from harness.kube import call
from results import Row, alternate
from rig import namespace, new_pods, operator, post_all, wait_for_quiet

CLUSTERS = 5
MEMORY_LIMIT_MIB = 512
UNITS = {
    "a new leader, until it acts": "s",
    "a new leader's CPU time": "s",
    "one pod's deletion, until its successor exists": "ms",
    "CPU time to make the pods": "s",
    "peak memory": "MiB",
}


def figures_at(tasks: int) -> list[float]:
    """In the order of `UNITS`."""
    with namespace() as kube:
        with operator() as program, new_pods(kube) as appeared:
            post_all([it for n in range(CLUSTERS) for it in ours(kube, f"c{n}", tasks // CLUSTERS)])
            for _ in range(tasks):
                appeared.get(timeout=300)
            wait_for_quiet()
            making, memory = program.cpu_seconds(), program.peak_mib()
        call("DELETE", kube.path("pod", "c0-worker-0"))
        wait_for_quiet()
        with new_pods(kube) as appeared:
            start = time.monotonic()
            with operator() as program:
                takeover = appeared.get(timeout=300) - start
                wait_for_quiet()
                its_cpu = program.cpu_seconds()
                reaction = replace(kube, "c1", mark_ready=False)
                return [takeover, its_cpu, reaction, making, max(memory, program.peak_mib())]


def scale(repeats: int) -> list[Row]:
    runs = {"tenth": partial(figures_at, 2_000), "whole": partial(figures_at, 20_000)}
    samples = alternate(repeats, runs)
    rows = []
    for at, (name, unit) in enumerate(UNITS.items()):
        tenth, whole = ([sample[at] for sample in samples[run]] for run in runs)
        rows.append(Row(f"20,000 tasks: {name}", unit, whole, "at 2,000", tenth, 11))
    limit = "the chart's limit"
    return [*rows, Row(rows[-1].measure, "MiB", rows[-1].ours, limit, [MEMORY_LIMIT_MIB], 1)]
