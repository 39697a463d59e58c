"""The parts of Moorage's Helm chart that a sandbox shares with a real installation."""

from pathlib import Path

import moorage
from moorage.host.commands import run
from moorage.sandbox.control_plane import NAMESPACE
from moorage.sandbox.directory import SandboxDirectory
from moorage.sandbox.tools.conda import KUBERNETES_VERSION

_IN_A_WHEEL = Path(moorage.__file__).with_name("chart")
_IN_A_CHECKOUT = Path(moorage.__file__).parents[2] / "charts/moorage"
# The daemons are plain processes here, so the workloads are left out.
_TEMPLATES = ("csidriver", "nodestorage-crd", "rbac", "policies")


def render(directory: SandboxDirectory) -> str:
    return run(
        *(directory.bin / "helm", "template", "moorage"),
        _IN_A_WHEEL if _IN_A_WHEEL.exists() else _IN_A_CHECKOUT,
        f"--namespace={NAMESPACE}",
        f"--kube-version={KUBERNETES_VERSION}",
        "--set=snapshots.bind=true",
        *(f"--show-only=templates/{name}.yaml" for name in _TEMPLATES),
    )
