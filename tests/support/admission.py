"""A company's admission policies and webhooks, each for one test's namespace."""

import contextlib

from support.kube import call, eventually

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


@contextlib.contextmanager
def installed(kube, **objects):
    """Keeps cluster-wide admission objects, by plural, which are named after the namespace."""
    for plural, fields in objects.items():
        manifest = {"metadata": {"name": kube.namespace}, **fields}
        status, reply = call("POST", f"{ADMISSION}/{plural}", manifest)
        assert status == 201, reply
    try:
        yield
    finally:
        for plural in objects:
            call("DELETE", f"{ADMISSION}/{plural}/{kube.namespace}")


def only_in(kube):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}}}


def rule(operation, resource):
    every = {"apiGroups": ["*"], "apiVersions": ["*"]}
    return {"operations": [operation], "resources": [resource], **every}


def policy(kube, operation, resource, allowed, **more):
    spec = {
        "matchConstraints": {"resourceRules": [rule(operation, resource)], **only_in(kube)},
        "validations": [{"expression": allowed, "message": "the company forbids it", **more}],
    }
    binding = {"policyName": kube.namespace, "validationActions": ["Deny"]}
    return installed(
        kube,
        validatingadmissionpolicies={"spec": spec},
        validatingadmissionpolicybindings={"spec": binding},
    )


def await_denial(method, path, body=None):
    """The API server takes a moment to load a new policy or webhook."""
    eventually(lambda: call(method, path + "?dryRun=All", body)[0] >= 400, "denial")
