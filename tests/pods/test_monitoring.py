"""The chart's dashboard and alerts, against the metrics that the real pods serve."""

import json
import re

import yaml
from support import ROOT, Kube, chart, cluster, eventually
from support.kube import call

SELECTOR = re.compile(r"\b((?:tensor|process)_\w+)(?:\{([^}]*)\})?")
GROUPING = re.compile(r"\b(?:by|on) \(([^)]*)\)")
# The chart's PodMonitor puts these on the series of tasks and gateways.
RELABELLED = {"namespace", "tensor_cluster", "tensor_job"}


def rendered(template, *values):
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    flags = [f"--set={value}" for value in (re.search(r"--set (\S+)", manual)[1], *values)]
    return yaml.safe_load(
        chart.helm("template", ROOT / "helm", f"--show-only=templates/{template}", *flags).stdout
    )


def served_labels(kube, pod):
    """The names of each metric's labels."""
    status, text = call("GET", kube.path("pod", f"{pod['metadata']['name']}:9090/proxy/metrics"))
    assert status == 200, text
    labels = {}
    for name, pairs in re.findall(r"^(\w+)(?:\{(.*)\})? ", text, re.MULTILINE):
        labels.setdefault(name, set()).update(re.findall(r'(\w+)="', pairs))
    return labels


def test_every_metric_and_label_that_a_query_names_is_served(kube):
    rule = rendered("alerts.yaml", "alerts.labels.release=monitoring")
    assert rule["metadata"]["labels"]["release"] == "monitoring"
    config_map = rendered("dashboard.yaml")
    dashboard = json.loads(config_map["data"]["tensor-operator.json"])
    queries = [alert["expr"] for group in rule["spec"]["groups"] for alert in group["rules"]]
    queries += [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]

    kube.apply(cluster({}, gateway=True))
    kube.settle(1)
    eventually(lambda: kube.get("deployment", "demo-gateway")["status"]["readyReplicas"], "gateway")
    operator = Kube(chart.RELEASE)
    served = served_labels(operator, operator.list("pod")[0])
    for pod in kube.list("pod"):
        served |= {name: own | RELABELLED for name, own in served_labels(kube, pod).items()}

    for query in queries:
        grouped = set(re.findall(r"\w+", " ".join(GROUPING.findall(query))))
        selectors = SELECTOR.findall(GROUPING.sub("", query))
        assert selectors, query
        for name, matchers in selectors:
            assert name in served, query
            assert set(re.findall(r"(\w+)[=!]", matchers)) <= served[name], query
        assert grouped <= set().union(*(served[name] for name, _ in selectors)), query
