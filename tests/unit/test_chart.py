"""What Helm makes of the chart and its values, before anything is installed."""

import shutil
from pathlib import Path

import yaml
from support import ROOT, chart


def test_a_checkout_without_symlinks_is_named(tmp_path):
    copy = Path(shutil.copytree(ROOT / "helm", tmp_path / "helm"))
    shutil.rmtree(copy / "crd-files")
    (copy / "crd-files").write_text("../crds")
    assert "the chart has no CRDs" in chart.helm("template", copy, check=False).stderr
    chart.helm("template", copy, "--set", "installCRDs=false")


def test_values_are_checked_and_monitors_are_rendered():
    def render(values, **options):
        return chart.helm("template", ROOT / "helm", "--set", values, **options)

    assert "workerImag" in render("workerImag=x", check=False).stderr
    rendered = render("serviceMonitor.enabled=true,serviceMonitor.labels.release=prometheus").stdout
    objects = {each["kind"]: each for each in yaml.safe_load_all(rendered) if each}
    kept = objects["CustomResourceDefinition"]["metadata"]["annotations"]
    assert "Prune=false" in kept["argocd.argoproj.io/sync-options"]
    monitor = objects["ServiceMonitor"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert (
        monitor["spec"]["selector"]["matchLabels"].items()
        <= objects["Service"]["metadata"]["labels"].items()
    )
