"""Scripts that `start` runs beside a real cluster, while their pods come and go."""

import functools
import random
import re
import shutil
import sys
import time
import zipfile

import numpy as np
import pytest
import tensor_operator
from support import ROOT, Kube, eventually, run
from support.cli import tensor
from support.kube import LABEL, call
from support.loopback import NO_CLOUD
from support.manual import blocks, users_environment
from support.runs import command, load_driver_image
from support.steering import Demo
from tensor_operator import ClusterError, ClusterTimeoutError

TWO_FITS = (ROOT / "tests/support/programs/two_fits.py").read_text()
TRAIN = """
import os, sys, keras, numpy as np, tensor_operator, gift
from pathlib import Path
x = np.load("data/x.npy")
model = keras.Sequential([keras.Input([8]), keras.layers.Dense(1)], name="net")
model.compile("adam", "mse")
Path("out").mkdir()
seen = [sorted(os.listdir()), sys.argv[1:], gift.NAME, os.environ["TOKEN"]]
Path("out/seen").write_text(repr(seen))
with tensor_operator.connect("demo", context="only-on-the-laptop") as cluster:
    cluster.fit(model, x[:6400], x[:6400, 0], epochs=10**4, validation_split=0.1, shards=2)
"""


@pytest.fixture(scope="module")
def demo(module_namespace):
    """It is encrypted, as by default, and its namespace takes only restricted pods."""
    load_driver_image()
    run("kubectl", "label", "ns", module_namespace, "pod-security.kubernetes.io/enforce=restricted")
    return Demo(module_namespace, workers=2)


@pytest.fixture(autouse=True)
def no_other_runs(demo):
    call("DELETE", f"{demo.path('tc')}?labelSelector={LABEL}/beside")


def start(kube, folder, text, **options):
    (folder / "train.py").write_text(text)
    options = {"namespace": kube.namespace, "env": NO_CLOUD} | options
    return tensor_operator.start("demo", folder / "train.py", **options)


def delete_pods(kube, selector, grace=1):
    assert (
        call(
            "DELETE", f"{kube.path('pod')}?labelSelector={selector}", {"gracePeriodSeconds": grace}
        )[0]
        == 200
    )


def make_wheel(path):
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("gift.py", "NAME = 'from a wheel'")
        wheel.writestr("gift-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: gift\nVersion: 1")
        wheel.writestr("gift-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("gift-1.dist-info/RECORD", "")


def test_a_run_is_started_watched_cancelled_and_fetched_by_other_processes(demo, tmp_path):
    (project := tmp_path / "project/data").mkdir(parents=True)
    np.save(project / "x.npy", np.random.rand(80_000, 8).astype("float32"))  # No Secret holds this.
    files = {"train.py": TRAIN, ".env": "", "key.pem": "", ".gitignore": "*.pem"}
    for name, text in (
        files | {"needs.txt": "./gift-1-py3-none-any.whl\ntensor-operator\nkeras"}
    ).items():
        (project.parent / name).write_text(text)
    make_wheel(project.parent / "gift-1-py3-none-any.whl")
    variables = [f"--env={name}={it}" for name, it in (NO_CLOUD | {"TOKEN": "a=b"}).items()]
    arguments = ["--name=mnist", "-r", "needs.txt", *variables, "--", "--name", "$(HOME)"]
    assert (
        command(demo, "start", "demo", project.parent / "train.py", *arguments).stdout == "mnist\n"
    )
    assert "a=b" not in str(demo.get("tc", "mnist"))

    mnist = tensor_operator.attach("mnist", namespace=demo.namespace)
    next(it for it in mnist.logs(follow=True) if it == "Epoch 3/10000")
    status = eventually(lambda: (it := mnist.status()).seconds_left and it)
    assert (status.phase, status.epochs, status.steps, status.restarts) == (
        "Running",
        10**4,
        180,
        0,
    )
    assert status.epoch >= 2 and status.logs.keys() == {"loss", "val_loss"}
    shown = tensor("-n", demo.namespace, "status", "demo").stdout
    assert re.search(r"^mnist +Running .* train.py +root@", shown, re.M)
    assert re.search(r"^(\w{6}) +connected .* root .* mnist$", shown, re.M)
    assert re.search(r" net +running +\d+/10000 +\d+/180 .* loss=\S+ val_loss=", shown)
    with pytest.raises(ClusterTimeoutError, match="'mnist', which is Running"):
        mnist.wait(0.1)
    with pytest.raises(ClusterError, match="the name 'mnist' is taken"):
        start(demo, tmp_path, "", name="mnist")

    command(demo, "cancel", "mnist")
    with pytest.raises(ClusterError, match="was cancelled"):
        mnist.wait()
    eventually(lambda: not demo.pods("chief"), "the end of its pod")
    assert re.search(r"^mnist +demo +Cancelled +0 +train.py", command(demo, "list").stdout, re.M)
    assert mnist.status().epoch >= status.epoch
    assert "Epoch 1/10000" in command(demo, "attach", "mnist", check=False).stdout
    fetched = command(demo, "download", "mnist", tmp_path / "results").stdout
    assert fetched == f"{tmp_path}/results/out/seen\n"
    listed = [".gitignore", "data", "gift-1-py3-none-any.whl", "needs.txt", "out", "train.py"]
    expected = [listed, ["--name", "$(HOME)"], "from a wheel", "a=b"]
    assert (tmp_path / "results/out/seen").read_text() == repr(expected)
    logged = demo.kubectl("logs", "deployment/demo-gateway").stdout
    assert re.search('"client connected".*"claimed_run":"mnist"', logged)

    command(demo, "delete", "mnist")
    eventually(lambda: "mnist" not in demo.kubectl("get", "pvc,secret,pod,tc").stdout, "its end")
    assert "there is no run 'mnist'" in command(demo, "attach", "mnist", check=False).stderr


def test_a_scripts_error_comes_back_and_results_outlive_every_pod(demo, tmp_path):
    text = """import os
open("model", "wb").write(bytes(range(256)) * 20_000)
os.system("ls /bin")
os.system("python -v -c 'import tensor_operator._run, numpy' 2>/tmp/imports")
assert "tqdm" in (imports := open("/tmp/imports").read()) and "bytecode is stale" not in imports"""
    good, bad = start(demo, tmp_path, text), start(demo, tmp_path, "print('once')\n[][3]")
    with pytest.raises(ClusterError, match=r"(?s)failed:\nonce\nTraceback.*line 2.*IndexError"):
        bad.wait(120)
    good.wait(120)
    delete_pods(demo, f"{LABEL}/cluster!=demo")
    eventually(lambda: len(demo.list("pod")) == 4, "only the cluster's own pods")
    assert [(it.phase, it.restarts) for it in (good.status(), bad.status())] == [
        ("Succeeded", 0),
        ("Failed", 0),
    ]
    assert list(good.logs()) == list(good.logs(follow=True)) == ["bash", "sh"]
    assert good.download(tmp_path / "out")[0].read_bytes() == bytes(range(256)) * 20_000
    assert {it.name for it in tensor_operator.runs(namespace=demo.namespace)} >= {
        good.name,
        bad.name,
    }
    for it in (good, bad):
        it.delete()


def test_a_script_gets_the_backend_that_it_would_have_here(demo, tmp_path, monkeypatch):
    text = """import keras, numpy as np, tensor_operator
model = keras.Sequential([keras.Input([2]), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
model.compile("adam", "mse")
with tensor_operator.connect("demo") as cluster:
    cluster.fit(model, np.ones((8, 2)), np.ones(8))
print(keras.backend.backend(), int(model.optimizer.iterations))"""
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    started = start(demo, tmp_path, text)
    started.wait(120)
    assert list(started.logs())[-1] == "jax 1"


def test_what_is_missing_is_named_at_once_and_nothing_is_left(demo, tmp_path):
    def mark_default(value):
        note = f"storageclass.kubernetes.io/is-default-class={value}"
        run("kubectl", "annotate", "storageclass", "local", "--overwrite", note)

    def default_class():
        claim = {
            "metadata": {"name": "x"},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "1Gi"}},
            },
        }
        path = f"/api/v1/namespaces/{demo.namespace}/persistentvolumeclaims?dryRun=All"
        return call("POST", path, claim)[1]["spec"].get("storageClassName")

    mark_default("false")
    try:
        eventually(lambda: not default_class())
        with pytest.raises(ClusterError, match=r"no default StorageClass; pass .*`storage_class`"):
            start(demo, tmp_path, "", name="x")
    finally:
        mark_default("true")
        eventually(default_class)
    with pytest.raises(ClusterError, match="no StorageClass 'fast'"):
        start(demo, tmp_path, "", name="x", storage_class="fast")
    with pytest.raises(ClusterError, match="no cluster 'demo' in namespace 'kube-public'"):
        start(Kube("kube-public"), tmp_path, "", name="x")
    assert demo.get("tc", "x") is None
    refused = command(demo, "delete", "demo", check=False)
    assert "is a cluster, and no run" in refused.stderr and demo.get("tc", "demo")


def test_disconnect_ends_a_run_and_tells_it_why(demo, tmp_path):
    text = """import tensor_operator, tensorflow as tf
square = tf.function(tf.square)
with tensor_operator.connect("demo") as cluster:
    print("connected")
    while True:
        cluster.submit(square, 2).result()"""
    idler = start(demo, tmp_path, text, name="idler")
    next(it for it in idler.logs(follow=True) if it == "connected")
    missing = tensor("-n", demo.namespace, "disconnect", "demo", "x/../y", check=False)
    assert "has no client or run x/../y" in missing.stderr
    assert (
        tensor("-n", demo.namespace, "disconnect", "demo", "idler").stdout
        == "idler is disconnected\n"
    )
    with pytest.raises(ClusterError, match="ClusterError: this client was disconnected"):
        idler.wait(120)
    idler.delete()


def test_the_manuals_commands_and_calls_work_as_written(demo, tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys; open('args', 'w').write(' '.join(sys.argv[1:]))"
    )
    variables = users_environment(demo.namespace, tmp_path.parent)
    for language, text in blocks(ROOT / "docs/start.md"):
        commands = text.replace("python ", f"{sys.executable} ")
        program = ("sh", "-ec", commands) if language == "sh" else (sys.executable, "-c", text)
        run(*program, cwd=tmp_path, env=variables)
        assert (tmp_path / "out/args").read_text() == "--epochs 50"
        shutil.rmtree(tmp_path / "out")


def options_of(variant):
    """The last of the script's four variants runs on JAX."""
    backend = "jax" if variant == 3 else "tensorflow"
    return {"args": [variant], "env": NO_CLOUD | {"KERAS_BACKEND": backend}}


def results_of(it, folder):
    it.wait(600)
    files = {path.name: path.read_bytes() for path in it.download(folder / it.name)}
    it.delete()
    return files


@pytest.fixture(scope="module")
def undisturbed(demo, tmp_path_factory):
    """For one of the script's variants, its steps and its files."""

    @functools.cache
    def run_alone(variant):
        calm = start(demo, tmp_path_factory.mktemp("calm"), TWO_FITS, **options_of(variant))
        steps = [it for it in calm.logs(follow=True) if it.startswith("step ")]
        return len(steps), results_of(calm, tmp_path_factory.mktemp("results"))

    return run_alone


@pytest.mark.full
@pytest.mark.parametrize("seed", range(20))
def test_faults_at_random_moments_change_no_bit(demo, undisturbed, tmp_path, seed):
    choose, (steps, expected) = random.Random(seed), undisturbed(seed // 5)

    def kill_the_script():
        """In a pod, this spares the first process, as running out of memory would."""
        pod = f"{troubled.name}-chief-0"
        demo.kubectl("exec", pod, "--", "sh", "-c", "kill -9 -1", check=False)

    troubled = start(demo, tmp_path, TWO_FITS, **options_of(seed // 5))
    own = f"{LABEL}/cluster={troubled.name}"
    losses = [
        lambda: delete_pods(demo, own),
        lambda: delete_pods(demo, own, 0),
        lambda: delete_pods(demo, ""),
        kill_the_script,
    ]
    others = [
        lambda: demo.delete_pod("worker-0"),
        lambda: delete_pods(demo, f"{LABEL}/component=gateway"),
    ]
    moments = sorted(choose.sample(range(1, steps - 100), 2))
    for line in troubled.logs(follow=True):
        if moments and line == f"step {moments[0]}":
            moments.pop(0)
            choose.choice(losses if moments else losses + others)()
        elif "pod was lost" in line and choose.random() < 0.25:
            time.sleep(choose.uniform(0, 6))  # This is the moment of a fault while it catches up.
            delete_pods(demo, own)
    assert not moments and troubled.status().restarts >= 1
    assert results_of(troubled, tmp_path) == expected and len(expected) == 8
    eventually(lambda: len(demo.list("pod")) == 4, "only the cluster's own pods")
    demo.wait()
