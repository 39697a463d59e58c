"""pgbench with a standby that is refreshed every 30 s, against none, for ten minutes.

The standby's disk is in memory, since real nodes share none. They do share this machine's cores.
"""

import contextlib
import statistics
import threading

from benchmarks.figures import Figure, timed
from benchmarks.refresh import two_nodes
from moorage.host import extents
from moorage.util.quantity import GiB
from tests.support import disks, postgres
from tests.support.standbys import StandbyOrder

SCALE, CLIENTS, INTERVAL, ROUNDS = 50, 8, 30, 20
# The other database runs for this long between two intervals, so that the disk's drift cancels.
PLAIN_SECONDS = 10


def run() -> list[Figure]:
    with disks.scratch_directory() as scratch, contextlib.ExitStack() as stack:
        template = postgres.make_template(scratch, SCALE)
        disks.run("mount", "-t", "tmpfs", "-o", "X-mount.mkdir", "tmpfs", memory := scratch / "far")
        source, target = stack.enter_context(two_nodes(scratch, memory, size=14 * GiB))
        volumes, servers = [source.create(4 * GiB) for _ in range(2)], []
        for volume in volumes:
            data = volume.stage().publish() / "data"
            disks.run("cp", "--archive", "--sparse=never", template, data)
            disks.run("sync", "--file-system", data)
            servers.append(stack.enter_context(postgres.running(data)))
        (order := StandbyOrder(source, target, volumes[0])).at_source("MARK").refresh()
        (image,) = scratch.glob(f"disk-0/volumes/{volumes[0].name}.img")
        ratios, refreshes = [], []
        for _ in range(ROUNDS):
            refresh = threading.Timer(1, lambda: refreshes.append(timed(order.refresh)))
            refresh.start()
            ours = postgres.transactions_a_second(servers[0], CLIENTS, INTERVAL)
            refresh.join()
            plain = postgres.transactions_a_second(servers[1], CLIENTS, PLAIN_SECONDS)
            ratios.append(ours / plain)
            with image.open("rb") as file:
                count = sum(1 for _ in extents.written(file.fileno()))
            print(
                f"  {ours:.0f} against {plain:.0f} a second, with {count} extents and a refresh "
                f"of {refreshes[-1]:.1f} s",
                flush=True,
            )
    first, last = (
        statistics.median(half) for half in (ratios[: ROUNDS // 2], ratios[ROUNDS // 2 :])
    )
    return [
        Figure("pgbench with a 30 s standby, against none", statistics.median(ratios), "higher"),
        Figure("That ratio's last five minutes, against its first", last / first, "higher"),
    ]
