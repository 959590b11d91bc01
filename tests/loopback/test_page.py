"""The gateway's page in headless Chromium, for memberships that the test makes up."""

import http.client
import json
import re
import signal
import subprocess
from contextlib import closing, contextmanager

import pytest
from support import eventually
from support.certificates import Authority
from support.kube import PROGRAMS
from support.loopback import free_port
from support.page import SCREENSHOTS, WORKER, contrast, sees
from support.steering import Program, gateway_get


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
