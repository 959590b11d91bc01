"""The gateway's page, in headless Chromium. Screenshots go to build/screenshots/."""

import json
import re
import subprocess
from contextlib import closing

import pytest
import yaml
from elastic.browser import Browser
from elastic.steering import Program, gateway_metrics, port_forward
from harness import ROOT, busybox, cluster, eventually

SCREENSHOTS = ROOT / "build" / "screenshots"
EXAMPLE = ROOT / "examples" / "elastic_training"
WORKER = "[data-job=worker]"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    SCREENSHOTS.mkdir(exist_ok=True)
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.errors.clear()
    chromium.prefer("light")
    yield chromium
    chromium.open("about:blank")


def sees(browser, selector, pattern):
    eventually(
        lambda: any(re.search(pattern, text) for text in browser.texts(selector)),
        f"{pattern!r} in {selector}",
    )


def contrast(browser, selector):
    """Of an element's text against its card, as WCAG defines it."""

    def luminance(selector, style):
        colour = browser.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{style}")
        channels = [((int(c) / 255 + 0.055) / 1.055) ** 2.4 for c in re.findall(r"\d+", colour)]
        return sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), channels, strict=True)) + 0.05

    text, card = luminance(selector, "color"), luminance(".card", "backgroundColor")
    return text / card


def test_the_page_follows_a_cluster_that_scales_and_rolls(kube, browser, tmp_path):
    manifest = yaml.safe_load((EXAMPLE / "cluster.yaml").read_text())
    manifest["metadata"]["name"] = "demo"
    scaling = manifest["spec"]["jobs"][1]["autoscaling"]
    scaling["behavior"]["scaleUp"] = {
        "policies": [{"type": "Pods", "value": 1, "periodSeconds": 4}]
    }
    kube.apply(manifest)
    kube.wait()
    train = [EXAMPLE / "train.py", "demo", f"--checkpoint={tmp_path}", "--rounds=100000"]
    with port_forward(kube) as port:
        browser.open(f"http://127.0.0.1:{port}/")
        sees(browser, f"{WORKER} .size", "0 of 0 ready, autoscaled from 0 to 4")
        sees(browser, "#snippet", f'connect\\("demo", namespace="{kube.namespace}"\\)')

        with Program.python(*train, f"--namespace={kube.namespace}"):
            sees(browser, f"{WORKER} .tasks .Ready", "2")
            sees(browser, f"{WORKER} .decisions tr", "0 → 1.*pending_tasks")
            sees(browser, f"{WORKER} .explanation", r"\w")
            sees(browser, f"{WORKER} .load", r"[1-9]\d* pending, (?!0\.00)\d+\.\d+ cores")
            heights = "[...document.querySelectorAll('%s .line')].map(e => e.getBBox().height)"
            for chart in (".tasks-chart", ".pending-chart", ".cores-chart"):
                eventually(lambda c=chart: max(browser.evaluate(heights % f"{WORKER} {c}")) > 0)

            changes = {
                "template": {"metadata": {"labels": {"new": "yes"}}},
                "rollout": {"partition": 2},
            }
            patch = [
                {"op": "add", "path": f"/spec/jobs/1/{k}", "value": v} for k, v in changes.items()
            ]
            kube.patch("tc", "demo", patch)
            sees(browser, f"{WORKER} .waiting", "rollout.partition")
            sees(browser, f"{WORKER} .revisions", r"→ .*, [12] of [34] up to date")

            for scheme in ("dark", "light"):
                browser.prefer(scheme)
                for selector in (".name", "h3", "#health", ".pending", ".cores", ".ready"):
                    ratio = contrast(browser, selector)
                    assert (ratio if scheme == "dark" else 1 / ratio) >= 4.5, (scheme, selector)
                browser.screenshot(SCREENSHOTS / f"page-{scheme}.png")
        assert browser.errors == []
    sees(browser, "#link", "Out of date")


def test_markup_in_a_pods_error_shows_as_text(kube, browser):
    markup = "<img src=x onerror=document.title=1><b>bold</b>"
    kube.apply(cluster(busybox(f"echo '{markup}' >/dev/termination-log; exit 1"), gateway=True))
    with port_forward(kube) as port:
        browser.open(f"http://127.0.0.1:{port}/")
        sees(browser, f"{WORKER} .problem", re.escape(markup))
        sees(browser, "#health", "Degraded")
        assert browser.evaluate("document.querySelectorAll('img, b').length") == 0
        browser.screenshot(SCREENSHOTS / "page-degraded.png")
        assert browser.errors == []


@pytest.mark.parametrize("width", [1200, 400])
def test_a_thousand_tasks_fit_on_a_screen(browser, width):
    """The node cannot run so many, so the real gateway is given their membership directly."""
    states = ["Ready"] * 900 + ["Starting"] * 70 + ["Draining"] * 30
    tasks = [
        [at, f"127.1.{at // 250}.{at % 250 + 1}", state, "a-0"] for at, state in enumerate(states)
    ]
    membership = {
        **{"uid": "u", "generation": 1, "cluster": "big", "namespace": "ml", "port": 2222},
        "address": "{job}-{index}.big.ml.svc:2222",
        "jobs": {"worker": {"runtime": "Native", "replicas": 970, "tasks": tasks}},
    }
    with Program(ROOT / "build" / "bin" / "loopback-gateway", stdin=subprocess.PIPE) as gateway:
        print(json.dumps(membership), file=gateway.process.stdin, flush=True)
        port = gateway.expect(r"\d+")[0]
        eventually(lambda: "tensor_job" in gateway_metrics(int(port)))
        browser.open(f"http://127.0.0.1:{port}/", width)
        sees(browser, ".states", "900 ready, 70 starting, 30 draining")
        assert len(browser.texts(".tasks li")) == 1000
        assert browser.evaluate("document.querySelector('.tasks').offsetHeight") < 800
        assert browser.evaluate("document.documentElement.scrollWidth") == width
        browser.screenshot(SCREENSHOTS / f"page-1000-{width}.png")
