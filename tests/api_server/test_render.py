"""`kubectl tensor render` takes and refuses the same manifests as the real API server."""

import json
import re

import pytest
import yaml
from support import INPUTS, Kube, cluster, scaler
from support.cli import tensor
from support.kube import call
from support.manifests import resource_metric
from support.schema_cases import ACCEPTED, REFUSED, full_manifest, mutations


def verdicts(namespace, manifest):
    """Whether the API server takes it, and whether render does."""
    path = Kube(namespace).path("tc") + "?dryRun=All&fieldValidation=Strict"
    status, reply = call("POST", path, manifest)
    assert status in (201, 400, 422), reply
    result = tensor("render", "-f", "-", input=json.dumps(manifest), check=False)
    assert result.returncode == 0 or re.match(r"error: stdin:1: \w", result.stderr), result.stderr
    return status == 201, result.returncode == 0


def test_render_and_the_api_server_agree_on_known_cases(module_namespace):
    for manifest, field in REFUSED:
        assert verdicts(module_namespace, manifest) == (False, False), field
    unnamed = cluster({}) | {"metadata": {"generateName": "run-"}}
    sized = cluster({"autoscaling": scaler(resource_metric("memory", averageValue="1Gi"))})
    for manifest in (full_manifest(), unnamed, sized, cluster({}, name="a" * 55), *ACCEPTED):
        assert verdicts(module_namespace, manifest) == (True, True), manifest


@pytest.mark.parametrize("every", [5, pytest.param(1, marks=pytest.mark.full)])
def test_render_and_the_api_server_agree_on_odd_values(module_namespace, every):
    manifest = full_manifest()
    results = {
        change: verdicts(module_namespace, manifest)
        for number, change in enumerate(mutations(manifest))
        if number % every == 0
    }
    assert {change: pair for change, pair in results.items() if pair[0] != pair[1]} == {}
    accepted = sum(server for server, _ in results.values())
    assert 20 < accepted < len(results) - 100


def test_half_is_500m(module_namespace):
    text = (INPUTS / "half-target.yaml").read_text()
    assert verdicts(module_namespace, yaml.safe_load(text)) == (True, True)
    trace = "seconds,inflight_requests\n0,1.5\n"
    decided = tensor("simulate", "-f", INPUTS / "half-target.yaml", "--trace", "-", input=trace)
    assert "wants 3" in decided.stdout
