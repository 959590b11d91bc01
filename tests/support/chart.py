"""The Helm chart, installed as a user would."""

from support.kube import ROOT, run

RELEASE = "tensor-operator"


def helm(*arguments, namespace=RELEASE, **options):
    return run("helm", *arguments, "--namespace", namespace, **options)


def install(*arguments, release=RELEASE, namespace=RELEASE, chart=ROOT / "helm"):
    flags = ("--install", "--create-namespace", "--wait", *arguments)
    return helm("upgrade", release, chart, *flags, namespace=namespace)


def uninstall(release=RELEASE, namespace=RELEASE):
    helm("uninstall", release, "--ignore-not-found", namespace=namespace)
    selector = f"app.kubernetes.io/instance={release}"
    run("kubectl", "-n", namespace, "wait", "pod", "-l", selector, "--for=delete", "--timeout=90s")


def is_installed():
    return helm("status", RELEASE, check=False).returncode == 0


def apply_crds():
    """Installs the CRDs alone, with kubectl."""
    run("kubectl", "apply", "-f", ROOT / "crds")
    run("kubectl", "wait", "-f", ROOT / "crds", "--for", "condition=Established")
