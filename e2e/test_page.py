"""The gateway's page, in headless Chromium. Screenshots go to build/screenshots/."""

import http.client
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
from harness import PLAIN, ROOT, Kube, busybox, chart, cluster, eventually, run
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
        for stop in ("Close", "Copy"):
            browser.press("Tab")
            assert browser.evaluate("document.activeElement.textContent") == stop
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


def test_clients_and_a_trainings_progress_are_shown_as_text(browser):
    markup = "<img src=x onerror=document.title=1>"

    def tell(method, step, state="running"):
        training = {"id": 1, "model": markup, "state": state, "epoch": 2, "epochs": 4, "step": step}
        training |= {"steps": 100, "logs": {"loss": 9 / step, markup: None}}
        training |= {"stepsPerSecond": 12.5, "secondsLeft": 200} if state == "running" else {}
        who = {"user": markup, "host": "laptop", "run": "mnist"}
        report = {"pending": {"worker": step}, "released": [], "pure": True, "who": who}
        with closing(http.client.HTTPConnection("127.0.0.1", gateway.port)) as connection:
            connection.request(
                method, "/v1/clients/a", json.dumps(report | {"trainings": [training]})
            )
            assert connection.getresponse().status == 200

    with lone_gateway(browser, {"worker": {"replicas": 1, "tasks": rows(["Ready"])}}) as gateway:
        sees(browser, "#link", "^Live$")
        assert browser.texts("#clients") == []
        for step in range(5, 55, 5):
            tell("PUT", step)
        sees(browser, ".position", "^epoch 2 of 4, step 50 of 100, 12.5 steps/s, 3 min left$")
        assert browser.texts(".load") == ["50 pending"]
        assert browser.texts(".claim") == [f"says it is the run mnist of {markup} on laptop"]
        assert browser.texts(".logs") == [f"{markup} nan, loss 0.1800"]
        assert browser.evaluate("document.querySelector('.training progress').position") == 0.375
        assert browser.evaluate("document.querySelector('.loss').getBBox().height") > 40
        assert browser.evaluate("document.querySelectorAll('img').length") == 0
        browser.screenshot(SCREENSHOTS / "page-training.png")
        tell("DELETE", 100, "stopped early")
        eventually(lambda: browser.texts("#clients .state") == ["left", "stopped early"])
        assert browser.errors == []


def test_on_a_phone_details_open_in_view_and_close_and_the_focus_is_never_lost(browser):
    def job(count):
        return {"worker": {"replicas": count, "tasks": rows(["Ready"] * count)}}

    def box(selector):
        return browser.evaluate(
            f"document.querySelector('{selector}').getBoundingClientRect().toJSON()"
        )

    with lone_gateway(browser, job(200), 360) as gateway:
        sees(browser, ".states", "200 ready")
        for close in (lambda: browser.tap(".close"), lambda: browser.press("Escape")):
            browser.tap(".tasks button")
            sees(browser, ".chosen", "^worker-0:")
            assert 0 < box(".sheet")["top"] < box(".sheet")["bottom"] <= 800
            assert (
                min(
                    box(it)[side]
                    for it in (".close", ".tasks button")
                    for side in ("width", "height")
                )
                >= 44
            )
            close()
            eventually(lambda: browser.texts(".chosen") == [])
        browser.press("End")
        for count, focused in [(3, "worker-2"), (0, "worker")]:
            gateway.publish(job(count))
            eventually(lambda n=count: len(browser.texts(".tasks button")) == n)
            assert focused in browser.evaluate("({...document.activeElement.dataset})").values()


@pytest.mark.parametrize(
    ("jobs", "argument"),
    [
        (["worker", "big"], ""),
        (["ps", "gpu"], ""),
        (["cpu", "gpu"], ', job="cpu"'),
        (["ps"], ', job="ps"'),
    ],
)
def test_the_hint_shows_fit_with_a_job_that_the_cluster_has(browser, jobs, argument):
    with lone_gateway(browser, {it: {"replicas": 0, "tasks": []} for it in jobs}):
        sees(browser, "#snippet", re.escape(f"cluster.fit(model, x, y, epochs=5{argument})"))


def test_texts_from_a_status_that_lags_the_tasks_are_left_out(browser):
    def serve(ready, sentence):
        """The status is put into the page's own request, as a real one lags only for a moment."""
        waiting = {
            "type": "Progressing",
            "status": "True",
            "reason": "Starting",
            "message": "a pod",
        }
        pool = {"desiredReplicas": 2, "readyReplicas": ready, "conditions": [waiting]}
        pool["autoscaling"] = {"maxReplicas": 4, "explanation": sentence}
        status = {"cluster": {"conditions": [{"type": "Ready", "status": "True"}]}}
        extra = json.dumps(status | {"pools": {"worker": pool}})
        answer = f"Response.json({{...await (await real(path)).json(), ...{extra}}})"
        browser.evaluate(f"window.real ??= fetch; window.fetch = async (path) => {answer}; 0")

    with lone_gateway(browser, {"worker": {"replicas": 2, "tasks": rows(["Ready", "Starting"])}}):
        sees(browser, "#link", "^Live$")
        serve(1, "wants 2 (pending_tasks is 24 per task, for a target of 30)")
        sees(browser, ".explanation", "^wants 2, for a target of pending_tasks at 30 per task$")
        assert (browser.texts(".waiting"), browser.texts("#health")) == (["a pod"], ["Progressing"])
        serve(0, "wants 1 (pending_tasks is 2 per task, for a target of 30)")
        eventually(lambda: browser.texts(".explanation") + browser.texts(".waiting") == [])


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
    script, port = ROOT / "e2e/local-cluster", free_port()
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
