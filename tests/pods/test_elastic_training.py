"""The example of elastic training, run as on a laptop while the cluster changes under it."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, eventually
from support.steering import Demo, Program, cut_port_forward, gateway_metrics

EXAMPLE = ROOT / "examples" / "elastic_training"
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 21))]


def train(name, namespace, folder, seed=0, rounds=100_000):
    arguments = [f"--namespace={namespace}", f"--checkpoint={folder}", f"--seed={seed}"]
    return Program.python(EXAMPLE / "train.py", name, *arguments, f"--rounds={rounds}")


def stop_and_check(training):
    """Takes the accuracy from a round that ends after every disturbance."""
    accuracies = (float(training.expect_next(r"round .* accuracy (\S+)")[1]) for _ in range(15))
    assert any(accuracy >= 0.95 for accuracy in accuracies)
    training.process.send_signal(signal.SIGINT)
    return training.finish()


@pytest.mark.parametrize("seed", SEEDS)
def test_training_survives_scaling_a_roll_a_kill_and_a_cut(namespace, tmp_path, seed):
    chance = random.Random(seed)
    demo = Demo(namespace, workers=0)
    with train("demo", namespace, tmp_path, seed) as training:
        eventually(lambda: 'tensor_job="worker"} 100' in gateway_metrics(demo))

        def resize(workers):
            demo.resize(workers)
            training.expect_next(f": {workers} workers")

        def kill():
            index, before = chance.randrange(2), demo.identities()
            demo.kill_process(f"worker-{index}")
            if chance.random() < 0.5:  # Then it comes back at another IP.
                demo.delete_pod(f"worker-{index}")
            eventually(lambda: demo.identities()[index] != before[index], "a new worker")
            demo.settle(len(before))
            training.expect_next(f": {len(before)} workers")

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


def test_a_pool_wakes_from_zero_and_a_checkpoint_outlives_ps(kube, tmp_path):
    kube.kubectl("apply", "-f", EXAMPLE / "cluster.yaml")
    kube.settle(0, "elastic-worker")
    with train("elastic", kube.namespace, tmp_path) as training:
        training.expect(r"round 2: [1-4] workers")
        kube.kubectl("delete", "pod", "elastic-ps-0", "--force", "--wait=false")
        saved_round = int(training.expect(r"ps restarted: going on from round (\d+)")[1])
        assert int(training.expect(r"round (\d+):")[1]) == saved_round + 1 > 2
        stop_and_check(training)
    # With no round left to run, the accuracy can only come from the files.
    with train("elastic", kube.namespace, tmp_path, rounds=1) as again:
        assert float(again.expect(r"^held-out accuracy: (\S+)")[1]) > 0.9
        assert "round" not in again.finish()
    kube.settle(0, "elastic-worker")


def test_the_examples_stop_even_if_tensorflow_loses_the_interrupt(namespace, tmp_path):
    def signalled(*command):
        with Program.python(ROOT / "tests/support/programs/lose_signal.py", *command) as program:
            return program.finish().splitlines()

    Demo(namespace, workers=1)
    options = (f"--namespace={namespace}", f"--checkpoint={tmp_path}", "--rounds=2")
    lines = signalled("SIGINT", EXAMPLE / "train.py", "demo", *options)
    assert [line.partition(":")[0] for line in lines] == ["round 1", "held-out accuracy"]
    lines = signalled("SIGTERM", ROOT / "examples/burn_cpu.py", "demo", namespace)
    assert lines == ["16 items were computed, and none failed"]
