"""The gateway's page, in headless Chromium. Screenshots go to build/screenshots/."""

import json
import re
import signal
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
import yaml
from certificates import Authority
from elastic.browser import Browser
from elastic.steering import Program, gateway_get, port_forward
from harness import ROOT, busybox, cluster, eventually
from harness.kube import PROGRAMS
from harness.manifests import template
from loopback import free_port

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


def contrast(browser, selector, ground=".card"):
    """Of an element's text against its card, as WCAG defines it."""

    def luminance(selector, style):
        colour = browser.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{style}")
        channels = [((int(c) / 255 + 0.055) / 1.055) ** 2.4 for c in re.findall(r"\d+", colour)]
        return sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), channels, strict=True)) + 0.05

    text, card = luminance(selector, "color"), luminance(ground, "backgroundColor")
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
            sees(
                browser,
                f"{WORKER} .decisions tr",
                r"\b20\d\d\b.*0 → 1.*pending_tasks is \d+ in all",
            )
            sees(browser, f"{WORKER} .decisions tr", "1 → 2.*pending_tasks is [.\\d]+ per task")
            assert browser.texts(".rollout") == []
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
        kube.patch("tc", "demo", {"spec": {"suspend": True}})
        sees(browser, f"{WORKER} .size", r"^suspended, resumes at \d$")
        assert browser.texts(".explanation") == []
        assert browser.errors == []
    sees(browser, "#link", "Out of date")


def test_markup_in_a_pods_error_shows_as_text(kube, browser):
    markup = "<img src=x onerror=document.title=1><b>bold</b>"
    kube.apply(cluster(busybox(f"echo '{markup}' >/dev/termination-log; exit 1"), gateway=True))
    with port_forward(kube) as port:
        browser.open(f"http://127.0.0.1:{port}/")
        sees(browser, f"{WORKER} .causes", re.escape(markup))
        sees(browser, "#health", "Degraded")
        assert browser.evaluate("document.querySelectorAll('img, b').length") == 0
        browser.screenshot(SCREENSHOTS / "page-degraded.png")
        assert browser.errors == []


def test_each_failing_task_is_shown_with_its_cause_and_so_is_a_rollback(kube, browser):
    absent = template(image="localhost/absent:1", imagePullPolicy="Never")
    own = {
        "name": "own",
        "replicas": 2,
        "elastic": True,
        **busybox("exit $((3 + ${HOSTNAME##*-}))"),
    }
    rollout = {"progressDeadlineSeconds": 5, "maxUnavailable": 1}
    kube.apply(cluster({"replicas": 2, "rollout": rollout}, own, gateway=True))
    command = [PROGRAMS / "kubectl-tensor", "-n", kube.namespace, "forward", "demo", "--port=0"]
    with Program(*command) as forward:
        browser.open(forward.expect(r"grpc_proxy=(\S+)")[1])
        for index in (0, 1):
            sees(browser, "[data-job=own] .causes li", f"^own-{index}: failing: .*code {3 + index}")
        sees(browser, "[data-job=own] .states", "^2 failing$")
        assert browser.texts("[data-job=own] .cores-chart") == []
        sees(browser, f"{WORKER} .states", "^2 ready$")
        kube.patch("tc", "demo", [{"op": "add", "path": "/spec/jobs/0/template", "value": absent}])
        sees(browser, f"{WORKER} .causes", "worker-1: failing: ErrImageNeverPull")
        sees(browser, f"{WORKER} .rollout h3", r"^Rolled back to \w+, as \w+ failed$")
        assert browser.texts(f"{WORKER} progress") == []
        browser.screenshot(SCREENSHOTS / "page-failing.png")

        # The forward that the docs name outlasts the gateway.
        kube.kubectl("delete", "pod", "-l", "tensor-operator.dev/component=gateway")
        sees(browser, "#link", "Out of date")
        sees(browser, "#link", "^Live$")


@pytest.mark.full
def test_a_reopened_page_is_not_given_an_old_status(kube):
    def state():
        return json.loads(gateway_get(port, "/page/state"))

    def is_unwatched():
        """The gateway stops reading tasks once nobody has asked for 15 s."""
        return time.monotonic() - last_asked > 16

    kube.apply(cluster({"replicas": 0}, gateway=True))
    kube.wait()
    with port_forward(kube) as port:
        eventually(lambda: state()["cluster"]["summary"] == "Ready")
        last_asked = time.monotonic()
        eventually(is_unwatched)
        kube.patch("tc", "demo", {"spec": {"suspend": True}})
        kube.wait("Ready", "False", "Suspended")
        first = state()
        assert (first["current"], first.get("cluster")) == (False, None)
        eventually(lambda: state()["current"] and state()["cluster"]["summary"] == "Suspended")


def test_a_finished_run_shows_how_each_task_ended(kube, browser):
    job = {"replicas": 2, "elastic": True, "restartPolicy": "Never"}
    job |= busybox("[ ${HOSTNAME##*-} = 0 ] || { sleep 3; exit 5; }")
    policy = {"cleanPodPolicy": "None", "successPolicy": "AllWorkers"}
    kube.apply(cluster(job, gateway=True, runPolicy=policy))
    with port_forward(kube) as port:
        browser.open(f"http://127.0.0.1:{port}/")
        sees(browser, "#health", "Failed")
        sees(browser, ".states", "^1 succeeded, 1 failed$")
        sees(browser, ".size", "^the run has ended$")
        sees(browser, ".causes", "worker-1: failed: .*code 5")
        assert browser.texts("#connect") == []


def rows(states):
    return [[at, f"127.1.{at // 250}.{at % 250 + 1}", it, "a-0"] for at, it in enumerate(states)]


@contextmanager
def lone_gateway(browser, jobs, width=1200, arguments=(), **fields):
    """The node cannot run so many tasks, so the real gateway is given their membership directly."""
    membership = {"uid": "u", "generation": 0, "cluster": "big", "namespace": "ml", "port": 2222}
    membership |= {"address": "{job}-{index}.big.ml.svc:2222", **fields}

    def publish(jobs):
        membership["generation"] += 1
        print(json.dumps(membership | {"jobs": jobs}), file=gateway.process.stdin, flush=True)
        gateway.expect("taken")

    with Program(PROGRAMS / "loopback-gateway", *arguments, stdin=subprocess.PIPE) as gateway:
        gateway.port, gateway.publish = gateway.expect(r"\d+")[0], publish
        publish(jobs)
        if not arguments:
            browser.open(f"http://127.0.0.1:{gateway.port}/", width)
        yield gateway


@pytest.mark.parametrize("width", [1200, 400])
def test_a_thousand_tasks_fit_on_a_screen(browser, width):
    tasks = rows(["Ready"] * 900 + ["Starting"] * 70 + ["Draining"] * 30)
    with lone_gateway(browser, {"worker": {"replicas": 970, "tasks": tasks}}, width):
        sees(browser, ".states", "900 ready, 70 starting, 30 draining")
        assert len(browser.texts(".tasks button")) == 1000
        assert browser.evaluate("document.querySelector('.tasks').offsetHeight") < 800
        assert browser.evaluate("document.documentElement.scrollWidth") == width
        browser.screenshot(SCREENSHOTS / f"page-1000-{width}.png")


def test_200_tasks_have_numbers_and_details_by_keyboard_and_by_touch(browser):
    notes = [{"state": "Failing", "cause": "It is on fire.", "indices": list(range(100, 112))}]
    job = {"replicas": 200, "tasks": rows(["Ready"] * 100 + ["Starting"] * 100), "notes": notes}
    with lone_gateway(browser, {"worker": job}, 400):
        sees(browser, ".states", "^100 ready, 88 starting, 12 failing$")
        sees(browser, ".causes", "worker-107 and 4 more: failing: It is on fire.")
        assert browser.texts(".tasks button") == [str(index) for index in range(200)]
        size = "parseFloat(getComputedStyle(document.querySelector('.tasks button')).fontSize)"
        assert browser.evaluate(size) >= 12
        for key, index in [("Tab", 0), ("ArrowRight", 1), ("End", 199), ("ArrowLeft", 198)]:
            browser.press(key)
            sees(browser, ".chosen", rf"^worker-{index}: [^$]*127.1.0.{index + 1}:2222")
        browser.press("Tab")
        assert browser.evaluate("document.activeElement.id") == "copy"
        browser.tap(".tasks .Failing")
        sees(browser, ".chosen", "^worker-100: Failing\nIt is on fire.")
        browser.screenshot(SCREENSHOTS / "page-200.png")


def test_the_longest_names_and_the_hint_fit_a_phone_and_can_be_copied(browser):
    names = {"cluster": "c" * 55, "namespace": "n" * 63}
    with lone_gateway(browser, {"j" * 40: {"replicas": 1, "tasks": rows(["Ready"])}}, 360, **names):
        sees(browser, "#snippet", "c" * 55)
        browser.tap(".tasks button")
        for element in ("document.documentElement", "document.querySelector('#snippet')"):
            assert browser.evaluate(f"{element}.scrollWidth <= {element}.clientWidth")
        browser.tap("#copy")
        sees(browser, "#copy", "Copied")
        assert browser.clipboard() == browser.texts("#snippet")[0]


def test_jobs_keep_their_order_and_no_more_are_ready_than_wanted(browser):
    shrinking = {"replicas": 3, "tasks": rows(["Ready"] * 4)}
    with lone_gateway(browser, {"ps": shrinking, "worker": shrinking}) as gateway:
        sees(browser, f"{WORKER} .size", "^3 of 3 ready, 1 extra$")
        gateway.publish(dict.fromkeys(["ps", "worker", "chief", "zebra"], shrinking))
        eventually(lambda: browser.texts(".name") == ["chief", "worker", "zebra", "ps"])


def test_a_gateway_that_hangs_is_hard_to_miss(browser):
    with lone_gateway(browser, {"worker": {"replicas": 1, "tasks": rows(["Ready"])}}) as gateway:
        sees(browser, "#link", "^Live$")
        gateway.process.send_signal(signal.SIGSTOP)
        sees(browser, "#stale", r"^The gateway does not answer. What you see is from \d")
        assert "signal" not in browser.evaluate("document.body.innerText")
        for scheme in ("dark", "light"):
            browser.prefer(scheme)
            for ratio in (contrast(browser, "#stale", "#stale"), contrast(browser, ".size")):
                assert max(ratio, 1 / ratio) >= 4.5
        assert browser.evaluate("getComputedStyle(document.querySelector('main')).opacity") == "1"
        browser.screenshot(SCREENSHOTS / "page-stale.png")
        gateway.process.send_signal(signal.SIGCONT)
        sees(browser, "#link", "^Live$")
        assert browser.texts("#stale") == []


def test_a_missing_site_is_shown_with_the_reason(browser, tmp_path):
    files, port = Authority(tmp_path).issue(), free_port()
    others = [{"name": "west", "uid": "west-uid", "address": f"127.0.0.1:{free_port()}"}]
    federation = {"name": "shared", "site": "east", "others": others}
    jobs = {"worker": {"replicas": 1, "tasks": rows(["Ready"])}}
    with lone_gateway(browser, jobs, arguments=["0", files], federation=federation) as gateway:
        far = f"OPENSSL:127.0.0.1:{gateway.port},cert=tls.crt,key=tls.key,verify=0"
        with Program("socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork", far, cwd=files):
            eventually(lambda: gateway_get(port, "/"))
            browser.open(f"http://127.0.0.1:{port}/")
            sees(browser, "#sites tr", r"^east \(here\)1 ready$")
            sees(browser, "#sites tr.Failing", "^westMissing127.0.0.1:.*cannot use its gateway")
