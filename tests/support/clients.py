"""Stock TensorFlow, run with the pods' network."""

import contextlib
import subprocess
import sys

from support.kube import LOCAL_CLUSTER, ROOT, call, eventually


def metric(kube, pod, name):
    text = call("GET", kube.path("pod", pod["metadata"]["name"]) + ":9090/proxy/metrics")[1]
    return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith(name))


@contextlib.contextmanager
def computing(kube, pod, seconds):
    """Yields a client whose one call to this worker, which prints 100, is in flight."""
    idle = metric(kube, pod, "process_cpu_seconds_total")
    program = [ROOT / "tests/support/programs/compute.py", pod["status"]["podIP"], str(seconds)]
    command = [LOCAL_CLUSTER, "client", sys.executable, *program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        try:
            # Connecting is a request too, but it takes little CPU.
            eventually(
                lambda: (
                    metric(kube, pod, "process_cpu_seconds_total") > idle + 0.7
                    and metric(kube, pod, "tensor_worker_inflight_requests")
                ),
                "long call",
            )
            yield client
        finally:
            client.kill()
