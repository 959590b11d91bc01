"""The code that the README and the manual show."""

import os
import re

from support.kube import ROOT, run


def blocks(page):
    return re.findall(r"^```(yaml|sh|python)\n(.*?)^```", page.read_text(), re.M | re.S)


def users_environment(namespace, folder):
    """Has the plugin and the package, and a kubeconfig in `folder` that is set to the namespace."""
    config = folder / "kubeconfig"
    config.write_text(run("kubectl", "config", "view", "--raw").stdout)
    environment = os.environ | {
        "KUBECONFIG": str(config),
        "PATH": f"{ROOT}/build/bin:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
    }
    run("kubectl", "config", "set-context", "--current", "--namespace", namespace, env=environment)
    return environment


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
