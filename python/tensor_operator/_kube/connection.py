"""Opens the Kubernetes client as kubectl would, where the client's own ways differ."""

import os
import ssl
from pathlib import Path
from urllib.parse import unquote

import urllib3
from kubernetes import client, config

from .._gateway.route import in_pod
from .proxy import proxy_for

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def open_api(context: str | None) -> tuple[client.ApiClient, str]:
    """Finds credentials as `connect` does. Returns a client, and the default namespace."""
    settings = client.Configuration()
    if in_pod(context):
        config.load_incluster_config(settings)
        namespace, proxy = _POD_NAMESPACE.read_text().strip(), None
    else:
        namespace, proxy = _load_kubeconfig(settings, context)
    _use_proxy(settings, proxy)
    connection = client.ApiClient(settings)
    if settings.verify_ssl:
        # From Python 3.13 on, urllib3 refuses a CA that lacks some extensions, as older ones do.
        lenient = urllib3.util.create_urllib3_context()
        lenient.verify_flags &= ~ssl.VERIFY_X509_STRICT
        connection.rest_client.pool_manager.connection_pool_kw["ssl_context"] = lenient
    return connection, namespace


def _load_kubeconfig(settings: client.Configuration, context: str | None) -> tuple[str, str | None]:
    # The client itself reads this variable only once, when it is imported.
    files = config.kube_config.KubeConfigMerger(os.environ.get("KUBECONFIG") or "~/.kube/config")
    if files.config is None:
        raise config.ConfigException("there is no kubeconfig; set KUBECONFIG")
    if not (name := context or files.config.safe_get("current-context")):
        raise config.ConfigException("the kubeconfig has no current context; pass `context`")
    chosen = files.config["contexts"].get_with_name(name)["context"]
    _Loader(
        files.config, name, config_base_path=None, config_persister=files.save_changes
    ).load_and_set(settings)
    cluster = files.config["clusters"].get_with_name(chosen["cluster"])["cluster"]
    proxy = cluster.safe_get("proxy-url") or proxy_for(settings.host, os.environ)
    return chosen.safe_get("namespace") or "default", proxy


class _Loader(config.kube_config.KubeConfigLoader):  # type: ignore[misc]
    """A loader that fails if a credential plugin does. The library's would go on anonymously."""

    def _load_from_exec_plugin(self) -> bool:
        if super()._load_from_exec_plugin():
            return True
        if plugin := self._user.safe_get("exec"):
            raise config.ConfigException(
                f"the credential plugin {plugin['command']} gave no credential, for the cause that"
                " was just logged; you may need to log in again"
            )
        return False


def _use_proxy(settings: client.Configuration, proxy: str | None) -> None:
    """Overrides the client's own choice, which ignores proxy-url, NO_PROXY and passwords."""
    settings.proxy, settings.no_proxy = None, ""
    if proxy:
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        settings.proxy = url._replace(auth=None).url
        if url.auth:
            settings.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(url.auth))
