"""Makes, scales, rolls and deletes clusters for a long time, and watches the operator's size."""

import itertools
import tempfile
import time
from pathlib import Path

from autoscaler import Gauge
from results import Row
from rig import namespace, new_pods, operator, post_all
from support import cluster, eventually
from support.kube import call


def churn(minutes: float) -> list[Row]:
    samples: list[tuple[float, float, float]] = []
    end = time.monotonic() + 60 * minutes
    with (
        tempfile.TemporaryDirectory() as folder,
        namespace() as kube,
        operator("--probe=direct") as program,
        new_pods(kube, mark_ready=True, on_loopback=True),
    ):
        job = Gauge(Path(folder) / "gauge").job(3, 6)
        for turn in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
            name = f"c{turn}"
            post_all([(kube.path("tc"), cluster(job, name=name))], threads=1)
            kube.wait(of=f"tc/{name}")
            kube.scale(f"{name}-worker", 5)
            labels = {
                "op": "add",
                "path": "/spec/jobs/0/template/metadata",
                "value": {"labels": {}},
            }
            kube.patch("tc", name, [labels])
            kube.wait(of=f"tc/{name}")
            # Ten clusters are alive at a time.
            call("DELETE", kube.path("tc", f"c{turn - 10}"))
            eventually(lambda: not kube.get("tp", f"c{turn - 10}-worker"))  # noqa: B023
            descriptors = len(list((program.folder / "fd").iterdir()))
            # Not all that is resident: the kernel dropping pages of code could hide a leak.
            heap = program.status("RssAnon") / 1024
            samples.append((heap, program.status("Threads"), descriptors))

    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    return [
        Row(
            f"Churn of {len(samples):,} clusters in {minutes:g} min: last quarter's {what}",
            unit,
            [each[n] for each in late],
            "second quarter",
            [each[n] for each in early],
            1.1,
        )
        for n, (what, unit) in enumerate([("heap", "MiB"), ("threads", ""), ("open files", "")])
    ]
