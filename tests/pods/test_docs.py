"""Every manifest and command in the manual. Other tests cover the pages in ELSEWHERE."""

import re
import shlex
import sys

import pytest
from support import ROOT, cluster, run
from support.loopback import NO_CLOUD
from support.manual import PAGES, blocks, users_environment
from support.runs import load_driver_image

ELSEWHERE = {"cli.md", "tfjob.md", "connecting.md", "worker.md", "monitoring.md"}
ELSEWHERE |= {"federation.md", "storage.md", "sweeps.md", "start.md", "jax.md", "gateway.md"}
IMAGES = {
    "OPERATOR_IMAGE": "registry.example/operator:1",
    "WORKER_IMAGE": "registry.example/worker:1",
    "DRIVER_IMAGE": "registry.example/driver:1",
    "GPU_WORKER_IMAGE": "registry.example/gpu-worker:1",
}


def check_command(line, environment, unpushed):
    """Runs it, or as much of it as leaves this machine and the other tests' cluster alone.

    `unpushed` holds the images that the page has built and has yet to push.
    """
    if "build/dist/" in line:  # test_dist.py uses these files, and checks that they exist.
        return
    words = shlex.split(re.sub(r"\$(\w+)", lambda name: IMAGES[name[1]], line), comments=True)
    match words:
        case ["make", *arguments]:
            run("make", "--dry-run", *arguments, cwd=ROOT)
        case ["docker", "build", "--target", stage, *settings, "--tag", image, "."]:
            recipe = (ROOT / "Dockerfile").read_text()
            assert f" AS {stage}\n" in recipe
            assert all(f"ARG {it.partition('=')[0]}=" in recipe for it in settings[1::2])
            assert image == IMAGES[f"{stage.upper().replace('-', '_')}_IMAGE"]
            unpushed.add(image)
        case ["docker", "push", image]:
            assert image in unpushed
            unpushed.remove(image)
        case ["helm", "install", *arguments]:
            assert not unpushed
            rendered = run("helm", "template", *arguments, cwd=ROOT).stdout
            assert all(
                IMAGES[name] in rendered
                for name in ("OPERATOR_IMAGE", "WORKER_IMAGE", "DRIVER_IMAGE")
            )
        case ["kubectl", "apply", *_]:
            run(*words, "--dry-run=server", cwd=ROOT, env=environment)
        case ["kubectl", "wait", *_]:
            run(*words, "--timeout=180s", env=environment)
        case ["kubectl", *_]:
            assert run(*words, env=environment).stdout
        case _:
            pytest.fail(f"nothing checks this command: {line}")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in ELSEWHERE and blocks(page)],
    ids=lambda page: page.name,
)
def test_a_page_works_as_written(kube, tmp_path, page):
    environment = users_environment(kube.namespace, tmp_path)
    if page.name == "troubleshooting.md":
        kube.apply(cluster({}))
        kube.wait()
    unpushed = set()
    # The README opens with its program, and then says how to make the cluster that it needs.
    for language, text in sorted(blocks(page), key=lambda block: "tensor_operator" in block[1]):
        if text.startswith("python -m"):
            load_driver_image()
            (tmp_path / "model.keras").unlink()
            variables = " ".join(f"--env={name}={it}" for name, it in NO_CLOUD.items())
            commands = text.replace("python", sys.executable).replace(
                " --name", f" {variables} --name"
            )
            assert "Epoch 2/2" in run("sh", "-ec", commands, env=environment, cwd=tmp_path).stdout
            assert (tmp_path / "model.keras").exists()
        elif language == "yaml":
            kube.kubectl(
                "apply", "-f", "-", input=text.replace("my-trainer", "localhost/pause:local")
            )
        elif language == "python":
            (tmp_path / "train.py").write_text(text)
            ended = run(sys.executable, "train.py", env=environment, cwd=tmp_path)
            assert "Epoch 2/2" in ended.stdout
            # TensorFlow's lines on being imported aside, these are all that it says.
            said = ended.stderr[ended.stderr.index("the train step") :].splitlines()
            assert all(re.fullmatch(r"running on [1-4] workers?", it) for it in said[1:]), said
            assert said[1:] and kube.get("tp", "demo-worker")["spec"]["replicas"] == 4
        else:
            for line in text.replace("\\\n", "").splitlines():
                check_command(line, environment, unpushed)
