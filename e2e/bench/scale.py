"""One operator at 20,000 tasks, beside itself at 2,000."""

import time
from collections import defaultdict

from control_plane import ours, replace
from harness.kube import call
from results import Row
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


def figures_at(tasks: int, repeats: int) -> dict[str, list[float]]:
    figures: dict[str, list[float]] = defaultdict(list)
    takeover, its_cpu, reaction, making, memory = (figures[name] for name in UNITS)
    with namespace() as kube:
        with operator() as program, new_pods(kube) as appeared:
            post_all([it for n in range(CLUSTERS) for it in ours(kube, f"c{n}", tasks // CLUSTERS)])
            for _ in range(tasks):
                appeared.get(timeout=300)
            wait_for_quiet()
            making.append(program.cpu_seconds())
            memory.append(program.peak_mib())
        for _ in range(repeats):
            call("DELETE", kube.path("pod", "c0-worker-0"))
            wait_for_quiet()
            with new_pods(kube) as appeared:
                start = time.monotonic()
                with operator() as program:
                    takeover.append(appeared.get(timeout=300) - start)
                    wait_for_quiet()
                    its_cpu.append(program.cpu_seconds())
                    reaction.append(replace(kube, "c1", mark_ready=False))
                    memory[0] = max(memory[0], program.peak_mib())
    return figures


def scale(repeats: int) -> list[Row]:
    tenth, whole = figures_at(2_000, repeats), figures_at(20_000, repeats)
    rows = [
        Row(f"20,000 tasks: {name}", unit, whole[name], "at 2,000", tenth[name], 11)
        for name, unit in UNITS.items()
    ]
    limit = "the chart's limit"
    return [*rows, Row(rows[-1].measure, "MiB", rows[-1].ours, limit, [MEMORY_LIMIT_MIB], 1)]
