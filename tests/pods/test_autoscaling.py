"""The autoscaler on real pods."""

from support import INPUTS, PLAIN, busybox, cluster, eventually, scaler
from support.checks import most_within, size_changes
from support.clients import computing
from support.manifests import pods_metric, resource_metric, template
from support.schema_cases import PENDING


def test_cpu_load_grows_a_pool_and_idleness_shrinks_it_within_the_policies(kube):
    rules = scaler(resource_metric("cpu", averageUtilization=50), up=(1, 3), down=(2, 4))
    worker = {"autoscaling": rules, "template": template(resources={"requests": {"cpu": "100m"}})}
    kube.apply(cluster(worker, tls=PLAIN))
    kube.settle(1)
    with kube.record("tp") as states:
        with computing(kube, kube.pods()[0], seconds=300):
            kube.settle(4)
            kube.kubectl("delete", "pod", "demo-worker-0", "--now")  # Ends the call.
        kube.settle(1)

    changes = size_changes(states)
    assert most_within([each for each in changes if each[1] > 0], period=3) == 1
    assert most_within([each for each in changes if each[1] < 0], period=4) <= 2
    said = {
        pools["demo-worker"]["status"].get("autoscaling", {}).get("explanation")
        for _, pools in states
    }
    assert any("held at 2 by the policy of 1 pod per 3 s" in str(each) for each in said), said

    kube.apply(cluster({"template": worker["template"]}))
    eventually(lambda: "autoscaling" not in kube.get("tp", "demo-worker")["status"])
    assert len(kube.get("tp", "demo-worker")["status"]["conditions"]) == 3


def test_a_utilization_target_without_a_request_says_so(kube):
    kube.apply(cluster({"autoscaling": scaler(resource_metric("memory", averageUtilization=50))}))
    failed = kube.wait("ScalingActive", "False", "FailedGetResourceMetric", of="tp/demo-worker")
    assert "set resources.requests.memory" in failed["message"]


def test_a_custom_job_scales_on_its_own_gauge_and_holds_without_it(kube, volume):
    job = busybox(
        "trap exit TERM; httpd -f -p 8000 -h /data & wait",
        ports=[{"name": "metrics", "containerPort": 8000}],
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
    )
    job["template"]["spec"]["volumes"] = [{"name": "data", "hostPath": {"path": str(volume)}}]
    gauge = volume / "metrics"
    gauge.write_text('queue{kind="a"} 20\nqueue{kind="b"} 10\n')
    kube.apply(cluster({"autoscaling": scaler(pods_metric("queue", 10), most=3), **job}))
    first = eventually(lambda: kube.identities()[0])
    kube.settle(3)
    assert kube.identities()[0] == first
    assert {"port": 8000, "protocol": "TCP"} in (
        kube.get("networkpolicy", "demo")["spec"]["ingress"][1]["ports"]
    )

    gauge.write_text("other 0\n")
    failed = kube.wait("ScalingActive", "False", "FailedGetPodsMetric", of="tp/demo-worker")
    assert "no queue" in failed["message"]
    assert kube.get("tp", "demo-worker")["spec"]["replicas"] == 3
    gauge.write_text("queue 1\n")
    kube.settle(1)


def test_raising_the_minimum_wakes_a_pool_that_slept_but_not_one_that_was_paused(kube):
    def apply(least, **spec):
        kube.apply(cluster({"autoscaling": scaler(PENDING, least=least)}, gateway=True, **spec))

    apply(0)
    kube.wait("ScalingActive", of="tp/demo-worker")
    apply(0, suspend=True)
    kube.wait("ScalingActive", "False", "ScalingDisabled", of="tp/demo-worker")
    apply(2, suspend=True)
    eventually(lambda: kube.get("tp", "demo-worker")["status"]["autoscaling"]["minReplicas"] == 2)
    apply(2)
    eventually(lambda: kube.get("tp", "demo-worker")["spec"]["replicas"] == 2, timeout=30)
    kube.wait("ScalingActive", of="tp/demo-worker")

    kube.scale("demo-worker", 0)
    kube.wait("ScalingActive", "False", "ScalingDisabled", of="tp/demo-worker")
    apply(3)
    eventually(lambda: kube.get("tp", "demo-worker")["status"]["autoscaling"]["minReplicas"] == 3)
    assert kube.get("tp", "demo-worker")["spec"]["replicas"] == 0


def test_raising_the_minimum_of_a_sleeping_pool_keeps_autoscaling_on(kube):
    manifest = (INPUTS / "raise-min-replicas.yaml").read_text()
    kube.kubectl("apply", "-f", "-", input=manifest)
    kube.wait("ScalingActive", of="tp/asleep-worker")
    kube.settle(0, "asleep-worker")
    kube.kubectl("apply", "-f", "-", input=manifest.replace("minReplicas: 0", "minReplicas: 2"))
    kube.settle(2, "asleep-worker")
    kube.wait("ScalingActive", of="tp/asleep-worker")
