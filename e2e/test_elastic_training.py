"""The example of elastic training, run as on a laptop while the cluster changes under it."""

import json
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from elastic.steering import ROOT, Demo, Program, cut_port_forward, eventually, gateway_metrics

EXAMPLE = ROOT / "examples" / "elastic_training"
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 21))]


def train(name, namespace, folder, seed=0):
    arguments = [f"--namespace={namespace}", f"--checkpoint={folder}", f"--seed={seed}"]
    return Program.python(EXAMPLE / "train.py", name, *arguments, "--rounds=100000")


def stop_and_check(training):
    while int(training.expect_next(r"round (\d+):")[1]) < 12:
        pass
    training.process.send_signal(signal.SIGINT)
    output = training.finish()
    assert float(re.search(r"held-out accuracy: (\S+)", output)[1]) >= 0.95
    return output


@pytest.mark.parametrize("seed", SEEDS)
def test_training_survives_scaling_a_roll_a_kill_and_a_cut(namespace, tmp_path, seed):
    chance = random.Random(seed)
    demo = Demo(namespace, workers=0)
    with train("demo", namespace, tmp_path, seed) as training:
        with demo.port_forward() as port:
            eventually(lambda: 'tensor_job="worker"} 100' in gateway_metrics(port))

        def resize(workers):
            demo.scale(workers)
            demo.settle()
            training.expect_next(f": {workers} workers")

        def kill():
            chance.choice([demo.delete_pod, demo.kill_process])(f"worker-{chance.randrange(2)}")
            training.expect_next("round")
            training.expect(": [24] workers")
            demo.settle()

        steps = [lambda: resize(2), demo.roll, kill]
        chance.shuffle(steps)
        steps.insert(0, lambda: resize(4))
        cut_during = chance.choice(steps)
        with ThreadPoolExecutor() as beside:
            for step in steps:
                running = beside.submit(step)
                if step is cut_during:
                    time.sleep(chance.uniform(0, 3))  # To land anywhere within the step.
                    cut_port_forward(training.process.pid)
                running.result()
        assert "ps restarted" not in stop_and_check(training)


def test_a_pool_wakes_from_zero_and_a_checkpoint_outlives_ps(namespace, tmp_path):
    def kubectl(*args):
        return subprocess.check_output(["kubectl", "-n", namespace, *args], text=True)

    def pool_is_empty():
        pools = json.loads(kubectl("get", "tp", "-o", "json"))["items"]
        sizes = {pool["metadata"]["name"]: pool["spec"]["replicas"] for pool in pools}
        return sizes.get("elastic-worker") == 0 and "worker" not in kubectl("get", "pods")

    kubectl("apply", "-f", EXAMPLE / "cluster.yaml")
    eventually(pool_is_empty)
    with train("elastic", namespace, tmp_path) as training:
        reached = float(training.expect(r"round 5: [1-4] workers, accuracy (\S+)")[1])
        kubectl("delete", "pod", "elastic-ps-0", "--force", "--wait=false")
        saved_round = int(training.expect(r"ps restarted: going on from round (\d+)")[1])
        resumed = training.expect(r"round (\d+): .* accuracy (\S+)")
        assert int(resumed[1]) == saved_round + 1 > 5
        assert float(resumed[2]) >= reached - 0.015
        stop_and_check(training)
    assert list(tmp_path.glob("ckpt-*.index"))
    eventually(pool_is_empty)
