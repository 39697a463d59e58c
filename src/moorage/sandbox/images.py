"""Builds the sandbox's container images from a static busybox, since none can be pulled."""

import hashlib
import io
import json
import platform
import tarfile
from pathlib import Path

from moorage.host.commands import run

BUSYBOX = "sandbox.invalid/busybox:1"
PAUSE = "sandbox.invalid/pause:1"

_COMMANDS = {
    BUSYBOX: ["/bin/sh"],
    PAUSE: ["/bin/sh", "-c", "trap exit TERM INT; sleep inf & wait"],
}
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def build(busybox: Path) -> bytes:
    """An archive that holds both images, in the format of `docker save`."""
    layer, manifest, archive = _layer(busybox), [], io.BytesIO()
    digest = f"sha256:{hashlib.sha256(layer).hexdigest()}"
    with tarfile.open(fileobj=archive, mode="w") as tar:
        _add(tar, "layer.tar", layer)
        for number, (name, command) in enumerate(_COMMANDS.items()):
            config = {
                "os": "linux",
                "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
                "config": {"Cmd": command, "Env": ["PATH=/bin"]},
                "rootfs": {"type": "layers", "diff_ids": [digest]},
            }
            _add(tar, f"{number}.json", json.dumps(config).encode())
            manifest += [{"Config": f"{number}.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        _add(tar, "manifest.json", json.dumps(manifest).encode())
    return archive.getvalue()


def _layer(busybox: Path) -> bytes:
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        _add(tar, "bin", type=tarfile.DIRTYPE, mode=0o755)
        _add(tar, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        _add(tar, "bin/busybox", busybox.read_bytes(), mode=0o755)
        for applet in sorted(set(run(busybox, "--list").split()) - {"busybox"}):
            _add(tar, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
    return layer.getvalue()


def _add(tar: tarfile.TarFile, name: str, content: bytes = b"", **fields: object) -> None:
    header = tarfile.TarInfo(name)
    for field, value in {"size": len(content), **fields}.items():
        setattr(header, field, value)
    tar.addfile(header, io.BytesIO(content))
