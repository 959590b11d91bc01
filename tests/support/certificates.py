"""Certificates from the openssl program, laid out as cert-manager lays them out."""

import shutil
import socket
import ssl
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

FILES = ("ca.crt", "tls.crt", "tls.key")
P256 = "ec -pkeyopt ec_paramgen_curve:P-256"


def openssl(folder, arguments):
    subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)


class Authority:
    """A root and an intermediate CA."""

    def __init__(self, parent, below=None, name="issuer"):
        """With `below`, a CA's path without its suffix, that one takes the root's place."""
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        new = f"req -x509 -nodes -days 9 -newkey {P256} -addext keyUsage=keyCertSign"
        if below:
            for suffix in (".crt", ".key"):
                shutil.copy(below.with_suffix(suffix), self.folder / f"root{suffix}")
        else:
            openssl(self.folder, f"{new} -subj /CN=root -keyout root.key -out root.crt")
        signed = "-CA root.crt -CAkey root.key"
        openssl(self.folder, f"{new} -subj /CN={name} -keyout issuer.key -out issuer.crt {signed}")

    def issue(
        self,
        *,
        expired=False,
        key=P256,
        extension="keyUsage=digitalSignature",
        common_name="demo",
        by="issuer",
    ):
        """Returns a new folder with the three files."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        subject = f"/CN={common_name}" if common_name else "/O=demo"
        request = f"-subj {subject} -keyout tls.key -out request -addext {extension}"
        openssl(folder, f"req -new -nodes -newkey {key} {request}")
        dates = "-not_before 20200101000000Z -not_after 20200102000000Z" if expired else "-days 1"
        signed = f"-CA ../{by}.crt -CAkey ../{by}.key -copy_extensions copy"
        openssl(folder, f"x509 -req -in request -out tls.crt {dates} {signed}")
        with (folder / "tls.crt").open("a") as chain:
            chain.write((self.folder / f"{by}.crt").read_text())
        shutil.copy(self.folder / "root.crt", folder / "ca.crt")
        return folder


def copy_files(source, target):
    for name in FILES:
        shutil.copy(source / name, target / name)


def trusting(folder, protocol=ssl.PROTOCOL_TLS_CLIENT):
    """Shows the folder's certificate, if there is a folder, and takes any from the other side."""
    context = ssl.SSLContext(protocol)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    if folder:
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    return context


def reply_to(address, request, context=None):
    """The first bytes that a port sends back, which are none if it hangs up."""
    with (
        socket.create_connection(address, 20) as plain,
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(plain) if context else plain as connection,
    ):
        connection.sendall(request)
        return connection.recv(4096)
    return b""


def certificate_at(address, folder):
    with socket.create_connection(address, 20) as plain, trusting(folder).wrap_socket(plain) as it:
        return it.getpeercert(binary_form=True)


def certificate_in(folder):
    text = (folder / "tls.crt").read_text()
    return ssl.PEM_cert_to_DER_cert(text[: text.index(ssl.PEM_FOOTER)] + ssl.PEM_FOOTER)
