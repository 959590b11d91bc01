"""Plays AWS's token service in a network of its own, and prints what a worker then signs with."""

import json
import re
import ssl
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs

from support.certificates import Authority, trusting
from support.fake_s3 import connected, error_body, fake_server, proxy_to, read
from support.loopback import Loopback

STS = "sts.eu-west-1.amazonaws.com"
KEYS = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>exchanged</AccessKeyId><SecretAccessKey>secret</SecretAccessKey>
<SessionToken>a-session</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""
folder, seen = Path(sys.argv[1]), {}


def answer(request):
    if request.headers["Host"] == STS:
        seen["token"] = parse_qs(request.body.decode())["WebIdentityToken"][0]
        return 200, KEYS.encode()
    seen["key"] = re.findall(
        r"Credential=(\w+)", request.headers.get("Authorization", "Credential=none")
    )[0]
    seen["session"] = request.headers["x-amz-security-token"]
    return 404, error_body("NoSuchBucket")


(folder / "token").write_text("a-web-token")
(folder / "hosts").write_text(f"127.0.0.1 localhost {STS}\n")
files = Authority(folder).issue(extension=f"subjectAltName=IP:127.0.0.1,DNS:{STS}")
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
subprocess.run(
    ["mount", "--bind", files / "ca.crt", "/etc/ssl/certs/ca-certificates.crt"], check=True
)
variables = {
    "AWS_ENDPOINT_URL_S3": "https://127.0.0.1",
    "AWS_REGION": "eu-west-1",
    "AWS_ROLE_ARN": "arn:aws:iam::1:role/a",
    "AWS_WEB_IDENTITY_TOKEN_FILE": str(folder / "token"),
}
with (
    fake_server(proxy_to(None, answer), trusting(files, ssl.PROTOCOL_TLS_SERVER), 443),
    closing(Loopback()) as operator,
    connected(operator, variables) as cluster,
):
    cluster.submit(read, "s3://data/key").exception()
print(json.dumps(seen))
