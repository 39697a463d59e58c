"""A move's downtime against a restart's, its first pass's speed, and what it costs a writer."""

import contextlib
import dataclasses
import functools
import itertools
import time
from pathlib import Path

from benchmarks.figures import Figure, in_turns, medians, timed
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.plan import Options
from moorage.util.quantity import GiB, KiB, MiB
from tests.support import disks, writers
from tests.support.cluster import Cluster, add_small_class
from tests.support.copying_driver import CopyingDriver
from tests.support.driver import file_pool
from tests.support.moves import MoveOrder
from tests.support.sandboxes import throwaway_sandbox
from tests.support.waiting import until
from tests.support.writers import Writer

SIZES = {"200Mi": 200 * MiB, "4Gi": 4 * GiB}
ROUNDS, RATE, SAMPLE_SECONDS = 5, "50Mi", 6
# Synced writes of 4k, as fast as they go. It prints the number that fit the time.
_BUSY = f"timeout {SAMPLE_SECONDS} sh -c 'while dd if=/dev/zero of=/data/busy bs=4k count=1 "
_BUSY += "conv=notrunc,fsync 2>/dev/null; do echo; done' | wc -l"


def filled(cluster: Cluster, name: str, size: int) -> Writer:
    (writer,) = writers.stateful_set(cluster, name, size=size * 5 // 4 + 64 * MiB)
    cluster.sh(writer.pod, "head -c 4m /dev/urandom >/tmp/block")
    fill = (
        f"for _ in $(seq {size // (4 * MiB)}); do cat /tmp/block; done >/data/bulk; sync /data/bulk"
    )
    cluster.sh(writer.pod, fill)
    return writer


def downtime(writer: Writer, disrupt: str) -> float:
    cluster, since, pod = writer.cluster, len(writer.writing().acks), writer.pod
    uid = cluster.get("pod", pod)["metadata"]["uid"]
    if disrupt == "move":
        status = writers.ended(cluster, writers.move(cluster, writer.claims[0]), 600)
        assert status["phase"] == "Done", status
    else:
        cluster.delete("pod", pod)
    until(lambda: (found := cluster.get("pod", pod)) and found["metadata"]["uid"] != uid)
    cluster.running(pod)
    writer.verify()
    return writer.longest_gap(since)


def peak_bytes(sandbox: Sandbox) -> int:
    statuses = (
        node.machine.path(f"/proc/{node.agent.pid}/status").read_text()
        for node in sandbox.nodes.values()
    )
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * KiB


def rates_under_a_limit(writer: Writer) -> list[Figure]:
    """The writer's rate during a first pass, over its rate alone.

    The nodes share this machine's disk, as real ones don't, so one target is in memory instead.
    """
    cluster = writer.cluster
    (target,) = set(cluster.nodes) - {writer.node}
    cluster.sandbox.exec(
        target, "mount", "-t", "tmpfs", "-o", "X-mount.mkdir", "tmpfs", "/mnt/memory"
    )
    cluster.add_pools(target, file_pool(Path("/mnt/memory"), "memory", overcommit=2))
    for node in cluster.sandbox.nodes.values():
        node.agent.stop()
        dataclasses.replace(node.agent, argv=[*node.agent.argv, f"--copy-rate={RATE}"]).start()
    until(lambda: (pool := cluster.pool(target, "memory")) and pool["healthy"])

    def alone() -> float:
        return int(cluster.sh(writer.pod, _BUSY)) / SAMPLE_SECONDS

    def during(pool: str) -> float:
        made = writers.move(cluster, writer.claims[0], node=target, pool=pool)
        until(lambda: writers.status_of(cluster, made).get("estimate"))
        rate = alone()
        cluster.remove("move", made["metadata"]["name"])
        writer.verify()
        return rate

    pools = {"another disk": "memory", "the same disk": "default"}
    turns = {where: functools.partial(during, pool) for where, pool in pools.items()}
    found = medians(in_turns({"alone": alone, **turns}, ROUNDS), "writes a second")
    return [
        Figure(f"A writer's rate in a move to {where}", found[where] / found["alone"], "higher")
        for where in pools
    ]


def on_a_cluster() -> list[Figure]:
    with throwaway_sandbox(Options(nodes=2, pool_size=20 * GiB)) as sandbox:
        add_small_class(sandbox)
        cluster = Cluster(sandbox)
        apps = {size: filled(cluster, f"with-{size.lower()}", SIZES[size]) for size in SIZES}
        turns = {
            f"{how} with {size}": functools.partial(downtime, writer, how)
            for (size, writer), how in itertools.product(apps.items(), ("move", "restart"))
        }
        found = medians(in_turns(turns, ROUNDS), "s")
        peak, rates = peak_bytes(sandbox), rates_under_a_limit(apps["4Gi"])
    small, large = (found[f"move with {size}"] for size in SIZES)
    return [
        Figure(
            "A move's downtime, against a restart's", large / found["restart with 4Gi"], "lower"
        ),
        Figure("A move's downtime with 4Gi, against 200Mi", large / small, "lower"),
        *rates,
        Figure("An agent's peak MiB", peak / MiB),
    ]


def first_pass(scratch: Path, stack: contextlib.ExitStack) -> Figure:
    drivers = []
    for home in (scratch / "source", scratch / "target"):
        home.mkdir()
        pool = file_pool(disks.make_filesystem(home / "disk", 8 * GiB), overcommit=100)
        drivers.append(stack.enter_context(CopyingDriver(home, [pool]).running()))
    source, target = drivers
    volume = source.create(2 * GiB, "block")
    with volume.mounted() as device:
        disks.run("dd", "if=/dev/urandom", f"of={device}", "bs=2M", "count=512", "oflag=direct")

    def move() -> float:
        seconds = timed((order := MoveOrder(source, target, volume)).one_round)
        order.at_target("ABANDON")
        order.at_source("CANCEL")
        return settled(seconds)

    def clone() -> float:
        return settled(timed(lambda: target.copy_from(source, snapshot, volume.size, "block")))

    def settled(seconds: float) -> float:
        target.delete_everything()
        time.sleep(1)  # for XFS to free the blocks
        return seconds

    snapshot = volume.snapshot()
    ours, theirs = medians(in_turns({"first pass": move, "restore": clone}, ROUNDS), "s").values()
    return Figure("A first pass's speed, against a restore between nodes", theirs / ours, "higher")


def run() -> list[Figure]:
    with disks.scratch_directory() as scratch, contextlib.ExitStack() as stack:
        speed = first_pass(scratch, stack)
    return [speed, *on_a_cluster()]
