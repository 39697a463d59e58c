"""Programs from conda-forge: Kubernetes, etcd and Helm."""

import asyncio
import platform
from collections.abc import Callable, Sequence
from pathlib import Path

import rattler

from moorage.sandbox import versions
from moorage.sandbox.tools import cache
from moorage.util.errors import Unavailable


def ensure(report: Callable[[str], None], version: str = versions.NEWEST) -> Path:
    """The installation of this version of Kubernetes, with etcd and Helm."""
    packages = [f"kubernetes-{part}=={version}" for part in ("server", "node", "client")]
    packages += ["etcd==3.4.16", "kubernetes-helm==4.2.0"]
    step = f"Downloading Kubernetes {version}, etcd and Helm"
    return ensure_packages("kubernetes", packages, lambda: report(step))


def ensure_packages(
    name: str, packages: Sequence[str], announce: Callable[[], None] = lambda: None
) -> Path:
    """The installation of these packages. `announce` is called if they must be downloaded."""

    def install(target: Path, scratch: Path) -> None:
        announce()
        try:
            asyncio.run(_install(packages, target, scratch))
        except Exception as error:  # rattler's errors have no common base
            raise Unavailable(
                f"The {name} packages can't be installed from conda-forge: {error}"
            ) from None

    return cache.ensure(name, [platform.machine(), *packages], install)


async def _install(packages: Sequence[str], target: Path, scratch: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target, cache_dir=scratch / "packages", show_progress=False)
