"""Checks what `start` was given, and makes the run's objects in an order that leaves no litter."""

import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO

from kubernetes import client
from kubernetes.utils import parse_quantity

from .._errors import ClusterError, ClusterTimeoutError
from .._kube.api import CLUSTERS, REQUEST_SECONDS, Api, Object, until
from . import folder, manifests, volume
from .remote import ObservedRun
from .settings import FILE, Settings

PathLike = str | os.PathLike[str]
# A Secret holds 1 MiB. A folder that fits needs no pod to be shipped, so `start` waits for none.
_SECRET_BYTES = 1000 * 1000
_STEM_CHARACTERS = 30
_INHERITED = ("KERAS_BACKEND", "JAX_ENABLE_X64")


def script_at(script: PathLike) -> Path:
    path = Path(script).expanduser().resolve()
    if not path.is_file():
        raise ValueError(f"script must be a file of Python, and there is no file {path}")
    if path.suffix.lower() == ".ipynb":
        raise ValueError(f"{path} is a notebook; `jupyter nbconvert --to script` makes a script")
    return path


def name_for(script: Path) -> str:
    stem = re.sub("[^a-z0-9]+", "-", script.stem.lower()).lstrip("-0123456789")
    return f"{stem[:_STEM_CHARACTERS].rstrip('-') or 'run'}-{secrets.token_hex(3)}"


def words(field: str, values: Iterable[object]) -> list[str]:
    """The values as text, as a command line would have them."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f'{field} must be a list, such as ["--epochs", "50"], not {values!r}')
    texts = list(map(str, values))
    if any("\0" in it for it in texts):
        raise ValueError(f"{field} must hold no NUL character")
    return texts


def keras_config() -> str:
    """This machine's settings for Keras, such as its backend, which the script would get here."""
    path = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
    return path.read_text(errors="replace") if path.is_file() else ""


def variables(env: Mapping[str, object] | None) -> dict[str, str]:
    """The script's variables: those given, and those of this process that choose its numbers."""
    env = {it: os.environ[it] for it in _INHERITED if os.environ.get(it)} | dict(env or {})
    names, values = words("env", env.keys()), words("env", env.values())
    if wrong := [it for it in names if not it or "=" in it]:
        raise ValueError(f"env has {wrong[0]!r}, which cannot be a variable's name")
    return dict(zip(names, values, strict=True))


def pip_arguments(
    requirements: PathLike | Iterable[str] | None, root: Path
) -> tuple[list[str], list[Path]]:
    """pip's arguments, and the files under `root` that they name, which must be shipped."""
    if isinstance(requirements, str | os.PathLike):
        given = Path(requirements).expanduser()
        file = next((it.resolve() for it in (root / given, given) if it.is_file()), None)
        if file is None or not file.is_relative_to(root):
            raise ValueError(
                f"requirements must be a list, or a file in {root}, and {os.fspath(requirements)!r}"
                " is neither"
            )
        return ["--requirement", file.relative_to(root).as_posix()], [file]
    listed = words("requirements", requirements or [])
    files = [(root / it).resolve() for it in listed if os.path.isfile(root / it)]
    return listed, [it for it in files if it.is_relative_to(root)]


def bytes_in(storage: str) -> int:
    with suppress(ValueError, ArithmeticError):
        if isinstance(storage, str) and (size := int(parse_quantity(storage))) >= 2**20:
            return size
    raise ValueError(f'storage must be a size such as "50Gi", not {storage!r}')


def cluster_to_use(api: Api, name: str) -> tuple[Object, Mapping[str, str]]:
    """Returns the cluster, and the annotations of its gateway's Service."""
    where = f"cluster {name!r} in namespace {api.namespace!r}"
    if not (cluster := api.find(CLUSTERS, name)):
        raise ClusterError(f"there is no {where}; see `kubectl get tensorclusters -A`")
    if not cluster["spec"]["gateway"]["enabled"]:
        raise ClusterError(f"{where} has no gateway; see spec.gateway.enabled")
    for _ in until(REQUEST_SECONDS):  # A new cluster gets it in a moment.
        if service := api.find("service", f"{name}-gateway"):
            return cluster, service["metadata"].get("annotations", {})
    raise ClusterTimeoutError(
        f"the operator has made no gateway for {where}; see `kubectl describe tensorcluster {name}`"
    )


def expect_storage(api: Api, claim: Object) -> None:
    """Raises unless the claim would get a StorageClass. A dry run needs no right to list those."""
    made = api.call("create", manifests.CLAIM, body=claim, dry_run="All")
    if (chosen := made["spec"].get("storageClassName")) is None:
        raise ClusterError(
            "a run keeps its snapshots and results on a volume, and this Kubernetes cluster has no"
            " default StorageClass; pass one from `kubectl get storageclass` as `storage_class`, or"
            " install one, and annotate it with storageclass.kubernetes.io/is-default-class=true"
        )
    try:
        if chosen and chosen == claim["spec"].get("storageClassName"):
            storage = client.StorageV1Api(api.connection)
            storage.read_storage_class(chosen, _request_timeout=REQUEST_SECONDS)
    except client.ApiException as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise ClusterError(
                f"there is no StorageClass {chosen!r}; see `kubectl get storageclass`"
            ) from None


def launch(
    api: Api, run: Object, claim: Object, settings: Settings, root: Path, paths: list[Path]
) -> Object:
    """Creates the run, its claim and its Secret, ships the folder, and returns the resumed run."""
    with tempfile.TemporaryFile() as archive:
        folder.pack(root, paths, archive)
        try:
            run = api.call("create", CLUSTERS, body=run, field_validation="Strict")
        except client.ApiException as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            raise ClusterError(
                f"the name {settings.name!r} is taken by a run or a cluster; choose another"
            ) from None
        try:
            api.call("create", manifests.CLAIM, body=manifests.owned_by(run, claim))
            _ship(api, run, claim["metadata"]["name"], settings, archive)
            return api.call("patch", CLUSTERS, name=settings.name, body=manifests.hold(None))
        except BaseException:
            with suppress(Exception):
                api.call("delete", CLUSTERS, name=settings.name)
            raise


def _ship(api: Api, run: Object, name: str, settings: Settings, archive: IO[bytes]) -> None:
    files, size = {FILE: settings.to_json().encode()}, archive.tell()
    archive.seek(0)
    if size + len(files[FILE]) <= _SECRET_BYTES:
        files[volume.ARCHIVE] = archive.read()
    api.call("create", "secret", body=manifests.owned_by(run, manifests.secret(name, files)))
    if volume.ARCHIVE not in files:
        try:
            ObservedRun(api, run, None, None).upload(archive, size)
        except ConnectionError as error:
            raise ClusterError(
                f"cannot ship the folder of run {settings.name!r}: {error}"
            ) from error
