"""A real S3 server, SeaweedFS, with curl as a client that owes nothing to the worker."""

import functools
import os
import re
import subprocess
from pathlib import Path

from support import ROOT
from support.loopback import DIES_WITH_US, free_port, wait_until

KEY, SECRET = "test", "never-to-be-shown"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
SIGNED = ["-fsS", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", f"-u{KEY}:{SECRET}"]
SIGNED += ["-Hx-amz-content-sha256: UNSIGNED-PAYLOAD"]


@functools.cache
def program(name):
    tools = [ROOT / "hack/with-tools", "storage"]
    return subprocess.check_output([*tools, "which", name], text=True).strip()


class S3Server:
    """It has the bucket `data`. `inside` is a command that enters another network, to run it in."""

    def __init__(self, folder, host="127.0.0.1", inside=()):
        self._inside, self.port = [*inside], free_port()
        self.url = f"http://{host}:{self.port}"
        self.variables = {**CREDENTIALS, "AWS_ENDPOINT_URL": self.url}
        flags = {"dir": folder, "ip": host, "ip.bind": host, "s3.port": self.port}
        flags |= {"s3.port.iceberg": 0, "s3.port.grpc": free_port(), "master.telemetry": "false"}
        flags |= {"volume.max": 100, "master.volumeSizeLimitMB": 1024, "volume.preStopSeconds": 0}
        for part in ("master", "volume", "filer"):
            flags |= {f"{part}.port": free_port(), f"{part}.port.grpc": free_port()}
        self._command = ["server", "-s3", *(f"-{flag}={value}" for flag, value in flags.items())]
        self._log = Path(folder) / "log"
        self.start()
        wait_until(lambda: self.curl("", "-XPUT", check=False) is not None, 90)
        wait_until(lambda: self.curl("ready", "-XPUT", "-dyes", check=False) is not None, 90)

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._inside, *DIES_WITH_US, program("weed"), *self._command],
                env=CREDENTIALS | _cluster_variables(),
                stdout=log,
                stderr=log,
            )

    def close(self):
        self.process.kill()
        self.process.wait()

    def curl(self, path, *options, check=True, **more):
        command = [program("curl"), *SIGNED, *options]
        ended = subprocess.run(
            [*self._inside, *command, f"{self.url}/data/{path}"], capture_output=True, **more
        )
        assert not check or ended.returncode == 0, ended.stderr
        return None if ended.returncode else ended.stdout

    def download(self, key, size, piece):
        """Reads an object by one range after another, on one connection, and keeps none of it."""
        command = [program("curl")]
        for start in range(0, size, piece):
            ranged = ["-r", f"{start}-{start + piece - 1}", f"{self.url}/data/{key}"]
            command += [*SIGNED, "-o/dev/null", *ranged, "--next"]
        subprocess.run(command[:-1], check=True)

    def put(self, key, content):
        self.curl(key, "-XPUT", "--data-binary", "@-", "-HContent-Type:", input=content)

    def listed(self, prefix, kind="list-type=2"):
        return re.findall(r"<Key>(.*?)</Key>", self.curl(f"?{kind}&prefix={prefix}").decode())


def _cluster_variables():
    return {
        name: value for name, value in os.environ.items() if name.startswith(("CLUSTER", "PATH"))
    }
