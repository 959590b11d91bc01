"""The real API server, as tests and users see it."""

import base64
import contextlib
import functools
import http.client
import json
import os
import re
import secrets
import ssl
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import quote, urlsplit

import yaml

ROOT = Path(__file__).resolve().parents[2]
INPUTS = ROOT / "tests/support/inputs"
# `make test-full` points this at sanitizer builds of the operator, the gateway and the CLI.
PROGRAMS = Path(os.environ.get("PROGRAM_DIR", ROOT / "build/bin"))
LOCAL_CLUSTER = ROOT / "hack/local-cluster"
REUSE = bool(os.environ.get("CLUSTER_REUSE"))
# `make test-full` also asks for older releases of Kubernetes than the one that the tools pin.
KUBERNETES_VERSION = os.environ.get("KUBERNETES_VERSION", "1.34")
LABEL = "tensor-operator.dev"
KINDS = {
    "tc": f"/apis/{LABEL}/v1alpha1/tensorclusters",
    "tp": f"/apis/{LABEL}/v1alpha1/tensorpools",
    "pod": "/api/v1/pods",
    "service": "/api/v1/services",
    "configmap": "/api/v1/configmaps",
    "secret": "/api/v1/secrets",
    "serviceaccount": "/api/v1/serviceaccounts",
    "event": "/api/v1/events",
    "deployment": "/apis/apps/v1/deployments",
    "controllerrevision": "/apis/apps/v1/controllerrevisions",
    "lease": "/apis/coordination.k8s.io/v1/leases",
    "networkpolicy": "/apis/networking.k8s.io/v1/networkpolicies",
    "pdb": "/apis/policy/v1/poddisruptionbudgets",
    "role": "/apis/rbac.authorization.k8s.io/v1/roles",
    "rolebinding": "/apis/rbac.authorization.k8s.io/v1/rolebindings",
}
# These are what the operator makes for a cluster that has a gateway, besides its Secrets.
CHILDREN = [kind for kind in KINDS if kind not in ("tc", "event", "lease", "secret")]


def run(*command, check=True, timeout=300, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=timeout, **options
    )
    assert not check or result.returncode == 0, f"{command}:\n{result.stdout}\n{result.stderr}"
    return result


def eventually(probe, what="", timeout=120):
    """Returns the first truthy result of probe(). What is not there yet counts as falsy."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := probe():
                return last
        except (LookupError, TypeError, OSError) as error:
            last = error
        assert time.monotonic() < deadline, f"no {what or 'success'} in {timeout} s; saw {last!r}"
        time.sleep(0.1)


def condition(resource, kind):
    """A condition that describes the present generation, or {}."""
    for each in resource.get("status", {}).get("conditions", []):
        if (
            each["type"] == kind
            and each["observedGeneration"] == resource["metadata"]["generation"]
        ):
            return each
    return {}


def is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def is_serving(pod):
    metadata = pod["metadata"]
    draining = f"{LABEL}/drain-deadline" in metadata.get("annotations", {})
    return is_ready(pod) and not draining and "deletionTimestamp" not in metadata


@functools.cache
def api_server():
    """Its address, and TLS contexts with and without the administrator's certificate."""
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    server, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    authority = base64.b64decode(server["certificate-authority-data"]).decode()
    admin, anonymous = (ssl.create_default_context(cadata=authority) for _ in range(2))
    with tempfile.NamedTemporaryFile() as file:
        for field in ("client-certificate-data", "client-key-data"):
            file.write(base64.b64decode(user[field]))
        file.flush()
        admin.load_cert_chain(file.name)
    return urlsplit(server["server"]).netloc, admin, anonymous


def connect(as_admin=True):
    address, admin, anonymous = api_server()
    return http.client.HTTPSConnection(address, context=admin if as_admin else anonymous)


def call(method, path, body=None, content_type="application/json"):
    """The status and the reply. Polling goes this way because kubectl costs much more CPU."""
    with contextlib.closing(connect()) as connection:
        connection.request(method, path, body and json.dumps(body), {"Content-Type": content_type})
        reply = connection.getresponse()
        text = reply.read().decode()
        is_json = "json" in reply.getheader("Content-Type", "")
        return reply.status, json.loads(text) if is_json else text


class Kube:
    """One namespace."""

    def __init__(self, namespace):
        self.namespace = namespace

    def kubectl(self, *arguments, **options):
        return run("kubectl", "--namespace", self.namespace, *arguments, **options)

    def apply(self, manifest, **options):
        return self.kubectl("apply", "-f", "-", input=json.dumps(manifest), **options)

    def path(self, kind, name=""):
        group, plural = KINDS[kind].rsplit("/", 1)
        return f"{group}/namespaces/{self.namespace}/{plural}/{name}".rstrip("/")

    def get(self, kind, name):
        status, reply = call("GET", self.path(kind, name))
        return reply if status == 200 else None

    def list(self, kind, selector=""):
        return call("GET", f"{self.path(kind)}?labelSelector={quote(selector)}")[1]["items"]

    def patch(self, kind, name, patch):
        flavour = "json" if isinstance(patch, list) else "merge"
        status, reply = call(
            "PATCH", self.path(kind, name), patch, f"application/{flavour}-patch+json"
        )
        assert status == 200, reply

    def delete(self, kind, name):
        status, reply = call("DELETE", self.path(kind, name))
        assert status in (200, 202), reply

    def scale(self, pool, replicas):
        self.patch("tp", f"{pool}/scale", {"spec": {"replicas": replicas}})

    def pods(self, job="worker"):
        """By index."""
        pods = self.list("pod", f"{LABEL}/job={job}")
        return {int(pod["metadata"]["labels"][f"{LABEL}/index"]): pod for pod in pods}

    def identities(self, job="worker"):
        """What changes if a task is replaced or restarted, by index."""
        return {
            index: (
                pod["metadata"]["uid"],
                sum(each["restartCount"] for each in pod["status"].get("containerStatuses", [])),
            )
            for index, pod in self.pods(job).items()
        }

    def save_secret(self, folder, name="demo-tls"):
        for key, value in self.get("secret", name)["data"].items():
            (folder / key).write_bytes(base64.b64decode(value))
        return folder

    def events(self, reason):
        return [event for event in self.list("event") if event["reason"] == reason]

    def wait(self, kind="Ready", status="True", reason=None, of="tc/demo", timeout=120):
        def reached():
            found = condition(self.get(*of.split("/")) or {}, kind)
            return found["status"] == status and reason in (None, found["reason"]) and found

        return eventually(reached, f"{kind}={status} {reason or ''} on {of}", timeout)

    def settle(self, size, pool="demo-worker"):
        """Waits until the pool has just this many tasks, all ready, and nothing left to do."""

        def settled():
            found = self.get("tp", pool) or {}
            status = found["status"]
            return (
                status["replicas"] == status["readyReplicas"] == status["desiredReplicas"] == size
                and condition(found, "Progressing")["status"] == "False"
                and condition(self.get("tc", found["spec"]["cluster"]), "Ready")["status"] == "True"
            )

        eventually(settled, f"{size} settled tasks in {pool}")

    @contextlib.contextmanager
    def record(self, kind, selector=""):
        """Yields a list that gains (time, {name: object}) at each change, so none is missed."""
        query = f"{self.path(kind)}?labelSelector={quote(selector)}"
        listed = call("GET", query)[1]
        states = [(time.time(), {each["metadata"]["name"]: each for each in listed["items"]})]
        connection = connect()
        version = listed["metadata"]["resourceVersion"]
        connection.request("GET", f"{query}&watch=true&resourceVersion={version}")
        reply = connection.getresponse()

        def follow():
            with contextlib.suppress(OSError, http.client.HTTPException):
                for event in map(json.loads, reply):
                    name = event["object"]["metadata"]["name"]
                    state = {**states[-1][1], name: event["object"]}
                    if event["type"] == "DELETED":
                        del state[name]
                    states.append((time.time(), state))

        thread = threading.Thread(target=follow, daemon=True)
        thread.start()
        try:
            yield states
            assert thread.is_alive(), "the watch ended early"
        finally:
            with contextlib.suppress(OSError):
                connection.sock.shutdown(2)
            thread.join()
            connection.close()

    def describe(self):
        """For the report of a failed test."""
        wide = self.kubectl("get", "tc,tp,pods,events", "-o", "wide", check=False).stdout
        with contextlib.suppress(OSError, KeyError, TypeError):  # The CRDs may be missing.
            wide += yaml.safe_dump(
                [each.get("status") for each in self.list("tc") + self.list("tp")]
            )
        return wide


@contextlib.contextmanager
def new_namespace(hint):
    name = re.sub("[^a-z0-9]+", "-", hint.lower().removeprefix("test_"))[:24].strip("-")
    name += "-" + secrets.token_hex(3)
    assert call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})[0] == 201
    eventually(lambda: Kube(name).get("serviceaccount", "default"), "default ServiceAccount")
    yield name
    call("DELETE", f"/api/v1/namespaces/{name}")
    # The namespace would take five seconds to start on these, while the next test needs the CPU.
    for kind in ("tc", "deployment"):
        call("DELETE", Kube(name).path(kind))
    call("DELETE", Kube(name).path("pod"), {"gracePeriodSeconds": 1})
