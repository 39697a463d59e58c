"""Kubernetes, etcd and Helm, from conda-forge."""

import asyncio
import platform
from collections.abc import Callable
from pathlib import Path

import rattler

from moorage.sandbox.tools import cache
from moorage.util.errors import Unavailable

KUBERNETES_VERSION = "1.34.3"

_PACKAGES = (
    f"kubernetes-server=={KUBERNETES_VERSION}",
    f"kubernetes-node=={KUBERNETES_VERSION}",
    f"kubernetes-client=={KUBERNETES_VERSION}",
    "etcd==3.4.16",
    "kubernetes-helm==4.2.0",
)


def ensure(report: Callable[[str], None]) -> Path:
    def install(target: Path, scratch: Path) -> None:
        report(f"Downloading Kubernetes {KUBERNETES_VERSION}, etcd and Helm")
        try:
            asyncio.run(_install(target, scratch))
        except Exception as error:  # rattler's errors have no common base
            raise Unavailable(f"Kubernetes can't be installed from conda-forge: {error}") from None

    return cache.ensure("kubernetes", [platform.machine(), *_PACKAGES], install)


async def _install(target: Path, scratch: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        _PACKAGES,
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target, cache_dir=scratch / "packages", show_progress=False)
