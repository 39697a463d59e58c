"""A copy between two drivers over loopback, against a bare TLS stream and a local copy."""

import contextlib
import functools
import os
import socket
from collections.abc import Callable

from benchmarks.figures import Figure, in_turns, medians, timed
from moorage.transfer.tls import TlsIdentity
from moorage.util.quantity import GiB, MiB
from tests.support import disks
from tests.support.copying_driver import CopyingDriver
from tests.support.driver import file_pool

DATA, BLOCK, ROUNDS = GiB, 2 * MiB, 5
SMALL, LARGE = 2 * GiB, 100 * GiB


def bare_tls(identity: TlsIdentity, size: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if (sender := os.fork()) == 0:
            with identity.secure(listener.accept()[0], identity.certificate, as_server=True) as out:
                block = os.urandom(BLOCK)
                for _ in range(size // BLOCK):
                    out.sendall(block)
            os._exit(0)
        plain = socket.create_connection(listener.getsockname())
        with identity.secure(plain, identity.certificate, as_server=False) as stream:
            buffer = bytearray(BLOCK)
            while size:
                size -= stream.recv_into(buffer)
        os.waitpid(sender, 0)


def measure(source: CopyingDriver, target: CopyingDriver) -> dict[str, float]:
    dd, snapshots = ("dd", f"bs={BLOCK}", f"count={DATA // BLOCK}", "oflag=direct"), {}
    for size in (SMALL, LARGE):
        volume = source.create(size, "block")
        with volume.mounted() as device:
            disks.run(*dd, "if=/dev/urandom", f"of={device}")
        snapshots[size] = volume.snapshot()
    image, local = next(source.home.rglob("*.img")), target.home / "disk" / "local"

    def turn(work: Callable[..., object], *arguments: object) -> Callable[[], float]:
        def take() -> float:
            seconds = timed(functools.partial(work, *arguments))
            local.unlink(missing_ok=True)
            target.delete_everything()
            return seconds

        return take

    contenders = {
        "bare TLS": turn(bare_tls, TlsIdentity(), DATA),
        "dd": turn(disks.run, *dd, f"if={image}", f"of={local}", "iflag=direct", "conv=fsync"),
        "2Gi volume": turn(target.copy_from, source, snapshots[SMALL], SMALL, "block"),
        "100Gi volume": turn(target.copy_from, source, snapshots[LARGE], LARGE, "block"),
    }
    return medians(in_turns(contenders, ROUNDS), "ms", 1000)


def run() -> list[Figure]:
    with disks.scratch_directory() as scratch, contextlib.ExitStack() as stack:
        drivers = []
        for home in (scratch / "source", scratch / "target"):
            home.mkdir()
            pool = file_pool(disks.make_filesystem(home / "disk", 6 * DATA), overcommit=100)
            drivers.append(stack.enter_context(CopyingDriver(home, [pool]).running()))
        found = measure(*drivers)
    small, slower = found["2Gi volume"], max(found["bare TLS"], found["dd"])
    return [
        Figure("Copy's speed, against the slower of TLS and dd", slower / small, "higher"),
        Figure("Copy of a 100Gi volume, against 2Gi", found["100Gi volume"] / small, "lower"),
    ]
