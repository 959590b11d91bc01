"""The gateway's page, in headless Chromium. Screenshots go to build/screenshots/."""

import json
import re
import time

import pytest
import yaml
from support import PLAIN, ROOT, Kube, busybox, chart, cluster, eventually, run
from support.kube import LOCAL_CLUSTER, PROGRAMS
from support.loopback import free_port
from support.manifests import template
from support.page import SCREENSHOTS, WORKER, contrast, sees
from support.steering import Program, gateway_get, port_forward

EXAMPLE = ROOT / "examples" / "elastic_training"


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
            # The sentence is stored now and then, so it must not quote a reading.
            sees(browser, f"{WORKER} .explanation", r"^wants \d+(, held at.*|, for a target.*)$")
            assert not any(" is " in it for it in browser.texts(".explanation"))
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


def test_a_rollout_in_which_every_task_fails_shows_no_progress_and_its_error_once(kube, browser):
    error = "No such dataset. " * 12
    job = {"replicas": 2, "elastic": True, "rollout": {"maxUnavailable": 2, "autoRollback": False}}
    kube.apply(cluster(job | busybox(), gateway=True))
    kube.wait()
    with port_forward(kube) as port:
        browser.open(f"http://127.0.0.1:{port}/")
        eventually(lambda: kube.get("tp", "demo-worker")["status"]["currentRevision"])
        kube.apply(
            cluster(job | busybox(f"echo {error} >/dev/termination-log; exit 1"), gateway=True)
        )
        sees(browser, ".revisions", " 0 of 2 up to date, 2 failing$")
        sees(browser, "#health.bad", "^Failing$")
        browser.tap(".tasks button")
        sees(browser, ".chosen", "No such dataset")
        sees(browser, ".waiting", "failing pod")
        assert browser.evaluate("document.querySelector('.rollout progress').value") == 0
        assert browser.evaluate("document.body.innerText").count(error[:120]) == 1


def test_a_new_cluster_has_no_warning_and_its_page_is_live_only_with_the_operator(kube, browser):
    def scale_operator(replicas):
        Kube(chart.RELEASE).kubectl("scale", "deployment", chart.RELEASE, f"--replicas={replicas}")

    manifest = yaml.safe_load((EXAMPLE / "cluster.yaml").read_text())
    kube.apply(manifest | {"metadata": {"name": "demo"}})
    kube.wait()
    kube.wait("ScalingActive", of="tp/demo-worker")
    with port_forward(kube) as port:
        browser.open(f"http://127.0.0.1:{port}/")
        sees(browser, "#link", "^Live$")
        assert [it["message"] for it in kube.list("event") if it["type"] == "Warning"] == []
        scale_operator(0)
        try:
            sees(browser, "#stale", "The operator is not running")
            assert browser.texts("#link") == ["No operator"]
        finally:
            scale_operator(1)
        sees(browser, "#link", "^Live$")


@pytest.mark.full
def test_the_page_is_not_live_without_the_api_server(kube, browser):
    kube.apply(cluster({}, gateway=True, tls=PLAIN))
    kube.wait()
    # A port-forward would end with the API server, so the browser gets a way around that.
    script, port = LOCAL_CLUSTER, free_port()
    ip = kube.get("service", "demo-gateway")["spec"]["clusterIP"]
    inside = rf"EXEC:{script} client socat - TCP\:{ip}\:8080"
    with Program("socat", f"TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr", inside):
        eventually(lambda: gateway_get(port, "/"))
        browser.open(f"http://127.0.0.1:{port}/")
        sees(browser, "#link", "^Live$")
        run(script, "stop", "kube-apiserver")
        try:
            sees(browser, "#link", "^No API server$")
        finally:
            run(script, "start", "kube-apiserver")
        sees(browser, "#link", "^Live$")
