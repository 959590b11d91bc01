"""The operator as a user of a real etcd, whose roles hold it to its prefix."""

from contextlib import closing

import pytest
from support import chart, cluster, eventually
from support.certificates import Authority
from support.etcd import Etcd
from support.operators import Operator

pytestmark = [pytest.mark.bare, pytest.mark.full]


def test_a_tenant_logs_in_and_is_held_to_its_prefix(kube, tmp_path):
    def as_root(*words):
        return etcd.ctl("--user=root:everything", *words)

    def start(prefix):
        flags = ["--federation-site=north", f"--federation-path-prefix={prefix}"]
        flags += ["--federation-endpoints=" + ",".join(etcd.urls)]
        flags += [f"--federation-cert-dir={etcd.client}", f"--federation-login-dir={tmp_path}"]
        return Operator(tmp_path / prefix[1:], kube.namespace, flags)

    def refused(cause):
        def says():
            return cause in kube.wait("Federated", "False", "EtcdUnreachable")["message"]

        eventually(says, cause)

    chart.apply_crds()
    with closing(Etcd(tmp_path, Authority(tmp_path), common_name=None)) as etcd:
        for command in (
            "user add root:everything",
            "user add tenant:right",
            "role add tenant",
            "role grant-permission tenant --prefix readwrite /ours/",
            "user grant-role tenant tenant",
            "auth enable",
        ):
            etcd.ctl(*command.split())
        (tmp_path / "username").write_text("tenant\n")
        (tmp_path / "password").write_text("wrong\n")
        federation = {"name": "shared", "address": "127.0.0.1:1"}
        kube.apply(cluster({"replicas": 0}, gateway=True, federation=federation))
        operator = start("/ours")
        try:
            refused("invalid user ID or password")
            (tmp_path / "password").write_text("right\n")
            kube.wait("Federated")
            # A new password ends the token that the operator has.
            (tmp_path / "password").write_text("newer")
            etcd.ctl(
                "--user=root:everything",
                "user",
                "passwd",
                "--interactive=false",
                "tenant",
                input="newer",
            )
            as_root("del", "--prefix", "/ours/")
            eventually(lambda: "north" in as_root("get", "--prefix", "/ours/").stdout, "its record")
        finally:
            operator.finish()
        assert "newer" not in operator.log.read_text()
        operator = start("/theirs")
        try:
            refused("permission denied")
        finally:
            operator.finish()
        assert as_root("get", "--prefix", "/theirs/").stdout == ""
