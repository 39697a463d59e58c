"""A disk that stops answering holds up its own pool, and nothing else."""

from moorage.kube.queue import DEFAULT_OPTIONS
from tests.support.api import annotations
from tests.support.waiting import until

NODE, POINT = "node-2", "/mnt/stuck"


def test_a_stuck_disk_delays_no_other_pool_and_no_probe(cluster):
    machine = cluster.sandbox.machine(NODE)
    script = f"""
        mkdir -p {POINT}; cd /var/lib/disks; truncate -s 512M stuck.img
        mkfs.xfs -qf stuck.img; mount -o loop stuck.img {POINT}
    """
    machine.run("sh", "-ec", script)
    cluster.undo.callback(machine.run, "umount", POINT)
    cluster.add_pools(NODE, {"name": "stuck", "type": "file", "path": POINT, "size": "64Mi"})
    until(lambda: cluster.pool(NODE, "stuck"))
    stuck_class = cluster.storage_class({"pool": "stuck"})
    waiting = [f"stuck-{number}" for number in range(DEFAULT_OPTIONS.workers + 4)]

    def bound():
        return [claim["status"]["phase"] for claim in cluster.list("pvc")].count("Bound")

    machine.run("fsfreeze", "--freeze", POINT)
    try:
        for name in waiting:
            cluster.claim(name, "1Mi", stuck_class, node=NODE, volumeMode="Block")
        until(lambda: all("moorage.dev/admission" in annotations(c) for c in cluster.list("pvc")))
        cluster.claim("well", node=NODE)
        cluster.running(cluster.pod("app", "well"))
        cluster.ready(cluster.snapshot("well", "well"))
        for probe in ("healthz", "readyz"):
            assert machine.run("busybox", "wget", "-qO-", f"127.0.0.1:8098/{probe}") == "ok\n"
        assert bound() == 1
    finally:
        machine.run("fsfreeze", "--unfreeze", POINT)
    until(lambda: bound() > 1)
