"""The container runtime and the filesystem tools, from the host's own distribution.

They are unpacked, never installed: containerd's package would start a service and evict Docker's.
"""

import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from moorage.host.commands import run
from moorage.sandbox.tools import cache
from moorage.util.errors import Unavailable

_PACKAGES = (
    "btrfs-progs",
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "e2fsprogs",
    "iproute2",
    "mount",
    "openssl",
    "runc",
    "xfsprogs",
)
_DOWNLOAD_TIMEOUT_SECONDS = 1800


def ensure(report: Callable[[str], None]) -> Path:
    """A tree whose `usr`, laid over the host's, holds the packages and all that they need."""
    if not shutil.which("apt-get") or not Path("/lib").is_symlink():
        raise Unavailable("The sandbox needs Debian 12 or Ubuntu 22.04, or a later release.")

    def install(target: Path, scratch: Path) -> None:
        report("Downloading containerd, runc and the filesystem tools")
        for package in _download(scratch):
            run("dpkg-deb", "--extract", package, target, timeout=600)
        _merge_into_usr(target)
        # Pods mount it from any real node, and a host that is a container may have none.
        (target / "usr/lib/modules").mkdir(exist_ok=True)

    release = platform.freedesktop_os_release()["PRETTY_NAME"]
    return cache.ensure("system", [platform.machine(), release, *_PACKAGES], install)


def program(tree: Path, name: str) -> Path:
    """The unpacked program, or the host's own if that was newer than any download."""
    unpacked = tree / "usr/bin" / name
    return unpacked if unpacked.exists() else Path("/usr/bin", name)


def _download(scratch: Path) -> list[Path]:
    """The packages' files, from the host's apt sources but with lists and archives of our own."""
    for name in ("lists", "archives"):
        (scratch / name / "partial").mkdir(parents=True)
    # The host's hooks would refresh its own caches, or empty them.
    settings = scratch / "apt.conf"
    settings.write_text(
        "#clear APT::Update::Pre-Invoke;\n"
        "#clear APT::Update::Post-Invoke;\n"
        "#clear APT::Update::Post-Invoke-Success;\n"
    )
    options = (
        f"Dir::State::lists={scratch / 'lists'}",
        f"Dir::Cache={scratch}",
        f"Dir::Cache::archives={scratch / 'archives'}",
        "Debug::NoLocking=true",
        "APT::Sandbox::User=root",  # apt's own user can't reach into root's home
        "Acquire::Retries=3",
    )
    apt = ["apt-get", "--quiet", f"--config-file={settings}"]
    apt += [f"--option={option}" for option in options]
    run(*apt, "update", timeout=_DOWNLOAD_TIMEOUT_SECONDS)
    run(
        *apt,
        *("install", "--download-only", "--reinstall", "--no-install-recommends"),
        *("--assume-yes", "--allow-change-held-packages", *_PACKAGES),
        timeout=_DOWNLOAD_TIMEOUT_SECONDS,
    )
    return sorted((scratch / "archives").glob("*.deb"))


def _merge_into_usr(tree: Path) -> None:
    """Move older packages' /bin and /lib into /usr, where the host's links point."""
    for name in ("bin", "sbin", "lib", "lib64"):
        if (tree / name).is_dir() and not (tree / name).is_symlink():
            run("cp", "--archive", "--link", "--remove-destination", tree / name, tree / "usr")
            shutil.rmtree(tree / name)
