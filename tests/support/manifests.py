"""Short ways to write TensorClusters."""

import os
import sys

# Stock TensorFlow in the pods' network needs this as a cluster's `tls`.
PLAIN = {"enabled": False}


def cluster(*jobs, name="demo", gateway=False, **spec):
    """Each job is named worker unless it says otherwise. Only tests that use a gateway get one."""
    return {
        "apiVersion": "tensor-operator.dev/v1alpha1",
        "kind": "TensorCluster",
        "metadata": {"name": name},
        "spec": {
            "jobs": [{"name": "worker", **job} for job in jobs],
            "gateway": {"enabled": gateway},
            **spec,
        },
    }


def template(**container):
    return {"spec": {"containers": [{"name": "tensorflow", **container}]}}


def version(text):
    """A template that differs from others by this text alone."""
    return template(env=[{"name": "VERSION", "value": str(text)}])


def busybox(script="trap exit TERM; sleep inf & wait", **container):
    """The fields of a Custom job that runs a shell script."""
    command = ["/bin/sh", "-c", script]
    return {
        "runtime": "Custom",
        "template": template(image="localhost/pause:local", command=command, **container),
    }


def shell(volume, script, **job):
    """A job whose script sees its index as $I, and logs each start to /data/starts."""
    prelude = 'trap "exit 0" TERM; I=${HOSTNAME##*-}; echo $HOSTNAME >>/data/starts; '
    fields = busybox(prelude + script, volumeMounts=[{"name": "data", "mountPath": "/data"}])
    fields["template"]["spec"]["volumes"] = [{"name": "data", "hostPath": {"path": str(volume)}}]
    return fields | job


def python_task(folder, *arguments):
    """The fields of a Custom job that runs this Python in `folder`, which it may write to."""
    mounts = {
        sys.prefix: sys.prefix,
        "/usr/lib/x86_64-linux-gnu": "/lib/x86_64-linux-gnu",
        "/usr/lib64": "/lib64",
        os.fspath(folder): "/data",
    }
    pod = template(
        image="localhost/pause:local",
        command=[sys.executable, "-u", *arguments],
        workingDir="/data",
        env=[
            {"name": name, "value": value}
            for name, value in {
                "NO_GCE_CHECK": "true",
                "AWS_EC2_METADATA_DISABLED": "true",
                "HOME": "/tmp",
                "PYTHONPATH": "/data",
            }.items()
        ],
        volumeMounts=[{"name": "tmp", "mountPath": "/tmp"}]
        + [
            {"name": f"host{i}", "mountPath": target, "readOnly": target != "/data"}
            for i, target in enumerate(mounts.values())
        ],
    )
    pod["spec"]["volumes"] = [{"name": "tmp", "emptyDir": {}}] + [
        {"name": f"host{i}", "hostPath": {"path": source}} for i, source in enumerate(mounts)
    ]
    return {"runtime": "Custom", "template": pod}


def scaler(metric, least=1, most=4, up=None, down=None):
    """Autoscaling that shrinks soon. `up` and `down` are (pods, periodSeconds)."""
    behavior = {"scaleUp": {}, "scaleDown": {"stabilizationWindowSeconds": 2}}
    for rules, policy in (("scaleUp", up), ("scaleDown", down)):
        if policy:
            value, period = policy
            behavior[rules]["policies"] = [
                {"type": "Pods", "value": value, "periodSeconds": period}
            ]
    return {"minReplicas": least, "maxReplicas": most, "metrics": [metric], "behavior": behavior}


def resource_metric(name, **target):
    kind = "Utilization" if "averageUtilization" in target else "AverageValue"
    return {"type": "Resource", "resource": {"name": name, "target": {"type": kind, **target}}}


def pods_metric(name, average):
    target = {"type": "AverageValue", "averageValue": average}
    return {"type": "Pods", "pods": {"metric": {"name": name}, "target": target}}
