"""The bucket example on real pods, with a real S3 server in their network."""

import subprocess
from contextlib import closing

import pytest
import tensor_operator
import tensorflow as tf
import yaml
from support import ROOT, cluster, eventually
from support.certificates import Authority
from support.clients import metric
from support.etcd import NODE_IP
from support.kube import LOCAL_CLUSTER
from support.loopback import DIES_WITH_US, NO_CLOUD, free_port
from support.manifests import template
from support.s3 import S3Server
from support.steering import Program

EXAMPLE = ROOT / "examples/bucket"
IN_PODS_NETWORK = [LOCAL_CLUSTER, "client"]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with closing(S3Server(tmp_path_factory.mktemp("s3"), NODE_IP, IN_PODS_NETWORK)) as server:
        yield server


def test_a_checkpoint_goes_to_a_volume_of_ps_or_else_to_our_disk(kube, volume, tmp_path):
    mounts = [{"name": "kept", "mountPath": "/kept"}]
    pod = template(volumeMounts=mounts)
    pod["spec"]["volumes"] = [{"name": "kept", "hostPath": {"path": str(volume)}}]
    kube.apply(cluster({"name": "ps", "template": pod}, gateway=True))
    with tf.device("CPU"):
        saved = tf.Variable(7)
    with tensor_operator.connect("demo", namespace=kube.namespace) as connection:
        for prefix in ("/kept/model", tmp_path / "model"):
            connection.save(prefix, saved)
    for folder in (volume, tmp_path):
        assert tf.train.load_variable(str(folder / "model"), "0") == 7


@pytest.mark.full
def test_the_example_trains_from_a_bucket_and_its_checkpoint_outlives_ps(kube, s3):
    def example(name, *options):
        where = ["bucket", "s3://data/digits", f"--namespace={kube.namespace}"]
        with Program.python(EXAMPLE / name, *where, *options) as program:
            return program.finish()

    literals = [f"--from-literal={key}={value}" for key, value in (s3.variables | NO_CLOUD).items()]
    kube.kubectl("create", "secret", "generic", "bucket", *literals)
    kube.apply(yaml.safe_load((EXAMPLE / "cluster.yaml").read_text()))
    kube.wait(of="tc/bucket")
    example("upload.py")
    assert "48 files; 0 epochs are done" in example("train.py", "--epochs=2")
    before = kube.identities("ps")
    kube.delete("pod", "bucket-ps-0")
    eventually(lambda: kube.identities("ps")[0] != before[0], "a new ps")
    output = example("train.py", "--epochs=4")
    assert "2 epochs are done" in output and "Epoch 2/" not in output
    assert float(output.split()[-1]) > 0.85
    hits = "tensor_worker_block_cache_hits_total"
    assert all(metric(kube, pod, hits) > 0 for pod in kube.pods().values())


@pytest.mark.full
def test_a_worker_verifies_https_with_the_bundle_in_its_image(kube, s3, tmp_path):
    """No public CA will sign for the test, so one job has the test's CA in the bundle's place."""
    port = free_port()
    files = Authority(tmp_path).issue(extension=f"subjectAltName=IP:{NODE_IP}")
    kube.kubectl("create", "configmap", "roots", f"--from-file={files / 'ca.crt'}")
    variables = s3.variables | NO_CLOUD | {"AWS_ENDPOINT_URL": f"https://{NODE_IP}:{port}"}
    container = {
        "name": "tensorflow",
        "env": [{"name": k, "value": v} for k, v in variables.items()],
    }
    bundle = {
        "name": "roots",
        "mountPath": "/etc/ssl/certs/ca-certificates.crt",
        "subPath": "ca.crt",
    }
    replaced = {
        "containers": [container | {"volumeMounts": [bundle]}],
        "volumes": [{"name": "roots", "configMap": {"name": "roots"}}],
    }
    jobs = [{"template": {"spec": {"containers": [container]}}}]
    jobs += [{"name": "trusting", "template": {"spec": replaced}}]
    kube.apply(cluster(*jobs, gateway=True))
    listen = f"OPENSSL-LISTEN:{port},bind={NODE_IP},fork,cert=tls.crt,key=tls.key,verify=0"
    front = [*IN_PODS_NETWORK, *DIES_WITH_US, "socat", listen, f"TCP:{NODE_IP}:{s3.port}"]
    read = tf.function(lambda: tf.io.read_file("s3://data/ready"))
    with Program(*front, cwd=files, stderr=subprocess.DEVNULL):
        kube.wait()
        with tensor_operator.connect("demo", namespace=kube.namespace) as connection:
            assert connection.submit(read, job="trusting").result() == "yes"
            # A bundle that could not be read would be error 77.
            assert "curlCode: 60" in str(connection.submit(read).exception())
