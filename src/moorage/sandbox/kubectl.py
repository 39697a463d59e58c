"""kubectl and Helm on the host, pointed at one sandbox."""

import json
import shlex
from pathlib import Path
from typing import Any

from moorage.host.commands import run
from moorage.sandbox.directory import PROGRAMS, SandboxDirectory


class Kubectl:
    def __init__(self, directory: SandboxDirectory) -> None:
        self._program = directory.bin / "kubectl"

    def __call__(self, *arguments: str, stdin: str = "", timeout: float = 120) -> str:
        return run(self._program, *arguments, stdin=stdin.encode(), timeout=timeout)

    def get(self, *arguments: str) -> Any:
        """The parsed output of `kubectl get`."""
        return json.loads(self("get", "--output=json", *arguments))


def write_wrappers(directory: SandboxDirectory, kubernetes: Path) -> None:
    """Write bin/kubectl and bin/helm, which use neither the user's cluster nor home."""
    variables = {
        "KUBECACHEDIR": directory.state / "kubectl",
        "HELM_CACHE_HOME": directory.state / "helm/cache",
        "HELM_CONFIG_HOME": directory.state / "helm/config",
        "HELM_DATA_HOME": directory.state / "helm/data",
    }
    exports = [f"export {name}={shlex.quote(str(path))}" for name, path in variables.items()]
    for name in PROGRAMS:
        # Not $KUBECONFIG, which is split at colons and silently passed over if it names no file.
        program = shlex.join([f"{kubernetes}/bin/{name}", f"--kubeconfig={directory.kubeconfig}"])
        wrapper = directory.bin / name
        # kubectl takes no flag before a plugin's name, so there the variable must do.
        plain = shlex.join([f"KUBECONFIG={directory.kubeconfig}", f"{kubernetes}/bin/{name}"])
        plugin = f'case $1 in moorage | __complete) exec env {plain} "$@" ;; esac'
        wrapper.write_text("\n".join(["#!/bin/sh", *exports, plugin, f'exec {program} "$@"\n']))
        wrapper.chmod(0o755)
