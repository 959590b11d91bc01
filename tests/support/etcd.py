"""A real etcd of three members that demands client certificates, and a CoreDNS on it."""

import os
import re
import subprocess

from support.kube import eventually, run
from support.loopback import DIES_WITH_US, free_port

NODE_IP = "10.244.0.1"


class Etcd:
    def __init__(self, folder, authority, common_name="demo"):
        self.folder = folder
        self.client = authority.issue(common_name=common_name)
        self._server = authority.issue(extension=f"subjectAltName=IP:127.0.0.1,IP:{NODE_IP}")
        self.ports = [free_port() for _ in range(3)]
        self._peers = [f"http://127.0.0.1:{free_port()}" for _ in self.ports]
        self.urls = [f"https://127.0.0.1:{port}" for port in self.ports]
        self._members = {}
        self.start()

    def start(self):
        """Starts the members that are not running."""
        members = ",".join(f"m{at}={peer}" for at, peer in enumerate(self._peers))
        for at in {0, 1, 2} - self._members.keys():
            flags = {
                "name": f"m{at}",
                "data-dir": self.folder / f"m{at}",
                "initial-cluster": members,
                "listen-peer-urls": self._peers[at],
                "initial-advertise-peer-urls": self._peers[at],
                "listen-client-urls": self.urls[at],
                "advertise-client-urls": self.urls[at],
                "cert-file": self._server / "tls.crt",
                "key-file": self._server / "tls.key",
                "trusted-ca-file": self._server / "ca.crt",
                "client-cert-auth": "true",
                "unsafe-no-fsync": "true",
                "log-level": "fatal",
            }
            words = [f"--{flag}={value}" for flag, value in flags.items()]
            self._members[at] = subprocess.Popen([*DIES_WITH_US, "etcd", *words], env=_path())
        eventually(lambda: self.ctl("get", "/", check=False).returncode == 0, "etcd")

    def stop(self, *members):
        for at in members or list(self._members):
            member = self._members.pop(at)
            member.kill()
            member.wait()

    close = stop

    def ctl(self, *arguments, **options):
        files = {"cacert": "ca.crt", "cert": "tls.crt", "key": "tls.key"}
        flags = [f"--{flag}={self.client / name}" for flag, name in files.items()]
        endpoints = "--endpoints=" + ",".join(self.urls)
        return run("etcdctl", endpoints, *flags, *arguments, env=_path(), **options)

    def stored(self):
        return self.ctl("get", "--prefix", "--keys-only", "/").stdout.split()


class CoreDns:
    def __init__(self, etcd, zone):
        self._port = free_port()
        files = " ".join(str(etcd.client / name) for name in ("tls.crt", "tls.key", "ca.crt"))
        plugin = f"etcd {{\n endpoint {' '.join(etcd.urls)}\n tls {files}\n}}"
        corefile = etcd.folder / "Corefile"
        corefile.write_text(f"{zone}:{self._port} {{\n bind 127.0.0.1\n {plugin}\n}}\n")
        self._process = subprocess.Popen([*DIES_WITH_US, "coredns", "-conf", corefile], env=_path())

    def resolve(self, name):
        asked = run("busybox", "nslookup", "-type=a", name, f"127.0.0.1:{self._port}", check=False)
        return re.findall(r"Name:.*\nAddress: (\S+)", asked.stdout)

    def close(self):
        self._process.kill()
        self._process.wait()


def _path():
    """With nothing else in their environment, these programs use no proxy."""
    return {"PATH": os.environ["PATH"]}
