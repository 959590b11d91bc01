"""A run's own programs on loopback: killed at any moment, a script ends as if undisturbed."""

import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from support import ROOT
from support.archives import archive_of
from support.loopback import Loopback, wait_until
from tensor_operator._runs import folder, launch, volume
from tensor_operator._runs.settings import Settings

TWO_FITS = ROOT / "tests/support/programs/two_fits.py"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "python"), "TF_CPP_MIN_LOG_LEVEL": "2"}


@pytest.fixture(scope="module")
def gateway():
    with closing(Loopback()) as loopback:
        for index in range(2):
            loopback.add("worker", index)
        yield loopback.address


class Pods:
    """One run, whose pods are process groups."""

    def __init__(self, root, script, *args, storage_bytes=10**9, **settings):
        self.volume, self._settings = root / "volume", root / "settings"
        for it in (self.volume, self._settings):
            it.mkdir()
        # The script's `demo` is not the run's cluster, so that it keeps its own way to the gateway.
        told = Settings("run", "x", "ml", script.name, args, [], {}, {}, storage_bytes, seed=7)
        told = replace(told, **settings)
        (self._settings / "settings.json").write_text(told.to_json())
        with (self._settings / volume.ARCHIVE).open("wb") as file:
            folder.pack(script.parent, [script], file)

    def log(self):
        """The run's output so far. An unfinished write may leave half of a character."""
        path = self.volume / volume.LOG
        return path.read_text(errors="replace") if path.exists() else ""

    def start(self):
        places = [self._settings, self.volume, self.volume.parent / "termination-log"]
        command = [sys.executable, "-m", "tensor_operator._runs.supervisor", *places]
        return subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True)

    def lose_at(self, line):
        before = len(self.log())
        with self.start() as pod:
            try:
                # The limit is on silence, as the time to that line depends on the machine's load.
                while f"\n{line}\n" not in (seen := self.log())[before:]:
                    wait_until(lambda seen=seen: self.log() != seen or pod.poll() is not None, 90)
                    assert pod.poll() is None
            finally:
                os.killpg(pod.pid, signal.SIGKILL)

    def finish(self):
        return self.start().wait()

    def files(self):
        return files_in(self.volume / volume.WORK / "out")


def files_in(path):
    return {it.name: it.read_bytes() for it in path.iterdir()}


def script_with(tmp_path, text):
    (tmp_path / "script.py").write_text(text)
    return tmp_path / "script.py"


@pytest.fixture(scope="module")
def undisturbed(gateway, tmp_path_factory):
    """The files and the number of steps of the script as a laptop runs it, in no run."""
    root = tmp_path_factory.mktemp("laptop")
    command = [sys.executable, TWO_FITS, "1", gateway]
    said = subprocess.check_output(command, cwd=root, env=ENVIRONMENT, text=True)
    return files_in(root / "out"), int(re.findall(r"^step (\d+)", said, re.M)[-1])


def test_every_file_has_the_same_bits_and_little_is_done_again(
    gateway, undisturbed, tmp_path, still_alive
):
    files, steps = undisturbed
    pods, losses = (
        Pods(tmp_path, TWO_FITS, "1", gateway),
        [150, steps - 280, steps - 60],
    )
    for step in losses:
        still_alive()
        pods.lose_at(f"step {step}")
    assert pods.finish() == 0
    assert pods.files() == files and len(files) == 8

    lives = [
        list(map(int, re.findall(r"^step (\d+)", it, re.M))) for it in pods.log().split("lost")
    ]
    assert sorted({step for it in lives for step in it}) == list(range(1, steps + 1))
    assert lives[1][0] > 1 and lives[2][0] > steps - 300 - 1 and lives[3][0] > lives[2][0]
    assert "\r" not in pods.log() and "\x1b" not in pods.log()
    assert {it.name for it in pods.volume.iterdir()}.isdisjoint({"journals", "earlier-work"})
    # A pod that comes after the end, as the operator had not seen it, runs nothing.
    log = pods.log()
    assert (pods.finish(), pods.log(), pods.files()) == (0, log, files)


@pytest.mark.full
def test_a_volume_that_is_full_costs_steps_and_no_bits(gateway, undisturbed, tmp_path):
    files, steps = undisturbed
    pods = Pods(tmp_path, TWO_FITS, "1", gateway, storage_bytes=400_000)
    pods.lose_at(f"step {steps - 100}")
    assert "start the run with more `storage`" in pods.log()
    assert pods.finish() == 0
    assert pods.files() == files


@pytest.mark.full
def test_a_script_with_no_seed_goes_on_too(gateway, tmp_path):
    pods = Pods(tmp_path, TWO_FITS, "-1", gateway)
    pods.lose_at("step 200")
    assert pods.finish() == 0
    assert int(re.search(r"(?s)caught up.*?\nstep (\d+)", pods.log())[1]) > 1


LOADING = """
import sys, threading, keras, numpy as np, tensor_operator, tensorflow as tf
from concurrent.futures import ThreadPoolExecutor
from tensor_operator._transport import history, pipeline
pipeline._SNAPSHOT_SECONDS = history._BACKUP_SECONDS = 0.1

def make(scale):
    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model, scale * np.arange(64, dtype="float32")

def load(row):
    return tf.stack([tf.sin(row), tf.cos(row), row / 99], 1), row[:, None] / 50

def train(model, rows):
    cluster.fit(model, rows, load=load, batch_size=8, epochs=9, shuffle=False, verbose=0)
    return model.get_weights()[0].tolist()

pool = ThreadPoolExecutor(1)
with tensor_operator.connect("demo", gateway=sys.argv[1]) as cluster:
    trials = {scale: make(scale) for scale in (1, 2)}
    # The second pod takes the trials in another order, as threads may.
    is_first = not tf.io.gfile.exists(sys.argv[2])
    order = (1, 2) if is_first else (2, 1)
    results = {it: pool.submit(train, *trials[it]).result() for it in order}
    with open(sys.argv[2], "a") as file:
        print(sorted(results.items()), file=file)
    print("\\ntrained")
    threading.Event().wait(None if is_first else 0)
"""


@pytest.mark.full
def test_trials_in_threads_with_load_get_their_own_journals(gateway, tmp_path):
    pods = Pods(tmp_path, script_with(tmp_path, LOADING), gateway, str(tmp_path / "results"))
    pods.lose_at("trained")
    assert len(list((pods.volume / volume.JOURNALS).iterdir())) == 2
    assert pods.finish() == 0
    first, second = (tmp_path / "results").read_text().splitlines()
    assert first == second and "caught up" in pods.log()


def test_what_is_left_to_chance_is_the_same_in_every_pod_but_not_in_forks(tmp_path):
    text = """
import os, random, signal, numpy as np
print(random.random(), np.random.rand(), np.random.default_rng().random(), {*"abcdefgh"})
for _ in range(2):
    if not os.fork():
        print("fork", np.random.default_rng().random())
        os._exit(0)
    os.wait()
os.kill(os.getpid(), signal.SIGKILL)
"""
    pods = Pods(tmp_path, script_with(tmp_path, text))
    assert [pods.finish(), pods.finish()] == [137, 137]
    first, second = re.findall(r"^0\..*", pods.log(), re.M)
    assert first == second and len(set(re.findall("fork.*", pods.log()))) == 4


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("import sys; print(sys.argv, __name__)", 0, "/script.py', '$(HOME) *'] __main__\n"),
        ("raise SystemExit(200)", 1, "exited with code 200"),
        ("def f(): 1 / 0\nf()", 1, 'last):\n  File "{work}/script.py", line 2, in <module>'),
        ("def", 1, "SyntaxError"),
        ("import tensor_operator as t; raise t.WorkerLostError('x')", 137, "WorkerLostError: x"),
    ],
)
def test_only_a_death_that_is_not_the_scripts_own_is_tried_again(tmp_path, text, code, said):
    pods = Pods(tmp_path, script_with(tmp_path, text), "$(HOME) *")
    assert pods.finish() == code
    assert said.replace("{work}", str(pods.volume / volume.WORK)) in pods.log()
    assert (pods.volume / volume.ENDED).exists() == (code < 128)


def test_a_script_gets_the_settings_that_keras_has_here(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    assert launch.keras_config() == ""
    (tmp_path / "keras.json").write_text(config := '{"backend": "jax", "floatx": "float16"}')
    assert launch.variables({"A": 1}) == {"KERAS_BACKEND": "jax", "A": "1"}
    assert launch.variables({"KERAS_BACKEND": "tensorflow"}) == {"KERAS_BACKEND": "tensorflow"}
    text = "import os; print(open(os.environ['KERAS_HOME'] + '/keras.json').read())"
    pods = Pods(tmp_path, script_with(tmp_path, text), keras_config=launch.keras_config())
    assert (pods.finish(), pods.log()) == (0, f"{config}\n")


@pytest.mark.parametrize("name", ["../escaped", "link/escaped"])
def test_a_shipped_archive_writes_nothing_outside_its_folder(tmp_path, name):
    pods = Pods(tmp_path, script_with(tmp_path, ""))
    members = {"link": tmp_path} if name.startswith("link") else {}
    (tmp_path / "settings" / volume.ARCHIVE).write_bytes(archive_of(members | {name: b"x"}))
    assert pods.finish() == 1
    assert "Cannot unpack" in pods.log() and not list(tmp_path.rglob("escaped"))
