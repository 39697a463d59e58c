"""Losing a node or a disk. `make faults` has PostgreSQL lose its node ten times."""

import contextlib
import os
import random
import time

import pytest

from moorage.sandbox.node import POOL_PATH
from moorage.util.quantity import MiB
from tests.support import etcd, postgres_pods, standbys, writers
from tests.support.api import name_of
from tests.support.standbys import annotated, protected, set_out_of_service
from tests.support.waiting import until

EVERYTHING = os.environ.get("MOORAGE_FAULTS") == "all"
INTERVAL = 10


@contextlib.contextmanager
def powered_off(cluster, node):
    cluster.sandbox.stop(node)
    try:
        yield
    finally:
        cluster.sandbox.start(node)
        set_out_of_service(cluster, node, off=False)


def orphans(admin, count):
    def listed():
        found = admin.items("orphans")
        assert len(found) == count, found
        return [found]

    return until(listed)[0]


def delete_old_copies(cluster, admin, count=2):
    found = orphans(admin, count)
    assert all("from before a failover" in one["note"] for one in found)
    names = tuple(one["name"] for one in found)
    admin("orphans", "delete", "--yes", *names)
    events = cluster.list("event", "default")
    said = {one["reason"] for one in events if one["involvedObject"]["name"].startswith(names)}
    assert "VolumeSuperseded" not in said, "Their deletion was taken for a restored etcd."


def role_on(cluster, node):
    return {one["role"] for one in cluster.pool(node).get("standbys", ()) if one["role"] != "copy"}


def in_a_refresh(cluster, node):
    """Return while the standby is being changed, which its undo snapshot shows."""
    folder, deadline = cluster.sandbox.machine(node).path(POOL_PATH), time.monotonic() + 60
    while not any(folder.glob("volumes/*-undo.img")):
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.timeout(3000 if EVERYTHING else 400)
@pytest.mark.long
def test_postgresql_fails_over_by_itself_once_its_node_is_out_of_service(cluster, admin):
    template, moments = postgres_pods.template(cluster), random.Random(18)
    (writer,) = writers.stateful_set(
        cluster, "pg", size="128Mi", metadata=annotated("auto"), template=template
    )
    for turn in range(10 if EVERYTHING else 1):
        old, new = writer.node, protected(cluster, *writer.claims)
        standbys.refreshed(cluster, new, writer.claims[0])
        if turn % 2:
            time.sleep(moments.uniform(0, INTERVAL))
        else:
            in_a_refresh(cluster, new)
        with powered_off(cluster, old):
            acknowledged = len(writer.acks)
            set_out_of_service(cluster, old)
            assert writer.node == old, "It failed over while the node was Ready."
            lost = writer.lost_seconds(acknowledged)
            print(f"Failover {turn + 1} lost {lost:.1f} s.")
            assert writer.node == new
            assert postgres_pods.is_consistent(cluster, "pg-0")
            # A refresh takes well under a second, but this machine may be busy.
            assert lost < (INTERVAL + 2 if EVERYTHING else 3 * INTERVAL)
        until(lambda old=old: role_on(cluster, old) == {"superseded"})
        delete_old_copies(cluster, admin)
    cluster.event("data-pg-0", "Failed over", "lacks what was written")


@pytest.mark.long
@pytest.mark.timeout(400)
def test_neither_a_partitioned_node_nor_a_restored_etcd_gives_a_second_writer(cluster, admin):
    writer, scope = writers.deployment(cluster, metadata=annotated()), ("-n", cluster.namespace)
    old, new = writer.node, protected(cluster, *writer.claims)
    backup, (pod,) = etcd.save(cluster.sandbox), cluster.list("pod")
    with cluster.cut_off(old):
        until(lambda: "is not serving" in admin("explain", "pvc/data-app", *scope), 120)
        assert "may still be writing" in admin.fails("failover", "--node", old, "--yes")
        said = admin("failover", "--node", old, "--force", "--yes")
        assert "The standby of data-app is" in said
        until(lambda: writer.pod not in (None, name_of(pod)))
        assert cluster.running(writer.pod) == new
        cluster.sh(writer.pod, "echo newer > /data/note && sync")
        cluster.sandbox.nodes[old].kubelet.stop()  # so that the old pod still runs at the fence
    until(lambda: role_on(cluster, old) == {"superseded"})
    cluster.sandbox.nodes[old].kubelet.start()
    until(lambda: "kubelet/pods" not in cluster.sandbox.exec(old, "findmnt", "-t", "ext4,xfs"))
    assert {one["node"] for one in orphans(admin, 2)} == {old}

    etcd.restore(cluster, backup)
    assert writer.node == old
    cluster.event("data-app", "has failed over")
    cluster.event(name_of(pod), "has failed over to")
    until(lambda: admin.fails("recover", "--dry-run").count("give --promote") == 2)
    until(lambda: admin("recover", "--promote", "--dry-run").count("had failed over") == 2)
    admin("recover", "--promote")
    cluster.event("data-app", "may lack the last writes before the failover")
    cluster.remove("pod", name_of(pod))
    assert cluster.running(until(lambda: writer.pod)) == new
    assert cluster.sh(writer.pod, "cat /data/note") == "newer"

    found = {one["claim"]: one for one in orphans(admin, 2)}
    admin("orphans", "adopt", found["data-app"]["name"], "--as", "rescued")
    admin("orphans", "delete", "--yes", found["wal-app"]["name"])
    cluster.claim("rescued")
    cluster.bound("rescued")  # the scheduler misses the PV's node if it is bound in mid-decision
    assert cluster.running(cluster.pod("reader", "rescued")) == old
    assert cluster.sh("reader", "ls /rescued") == "log"


def test_a_dead_disk_in_a_live_node_fails_over_and_can_not_be_forgotten(cluster, admin):
    (writer,) = writers.stateful_set(cluster, metadata=annotated())
    old, new = writer.node, protected(cluster, *writer.claims)
    standbys.refreshed(cluster, new, "data-db-0")
    folder = cluster.sandbox.machine(old).path(POOL_PATH) / "volumes"
    for image in folder.glob("pvc-*.img"):
        image.unlink()
    until(lambda: len(cluster.pool(old).get("withoutData", ())) == 2)
    assert "moorage failover" in admin.fails("forget-pool", f"{old}/default", "--yes")
    assert "moorage failover" in admin("explain", "pvc/data-db-0", "-n", cluster.namespace)

    admin("failover", "pvc/data-db-0", "-n", cluster.namespace, "--yes")
    assert writer.writing().node == new
    assert int(cluster.sh("db-0", "head -n 1 /data/log")) == 1
    delete_old_copies(cluster, admin)


@pytest.mark.long
def test_after_the_cluster_is_lost_the_disks_tell_the_copies_apart(cluster, admin):
    backup, notes = etcd.save(cluster.sandbox), {}
    for claim, node in (("kept", cluster.nodes[0]), ("lost", cluster.nodes[1])):
        cluster.claim(claim, node=node)
        cluster.running(cluster.pod(claim, claim))
        cluster.sh(claim, f"echo {claim} > /{claim}/note")
    cluster.cordon(cluster.nodes[1])  # so that it holds no standby
    for claim in ("kept", "lost"):
        cluster.patch("pvc", claim, metadata=annotated())
        standby = protected(cluster, claim)
        notes[claim] = standby, standbys.copies_of(cluster, claim)[standby]["name"]
    cluster.remove("pod", "kept", "lost")
    lost = cluster.bound("lost")["metadata"]["name"]
    with cluster.stopped(cluster.agent(cluster.nodes[1])):
        etcd.restore(cluster, backup)
        skipping = "recover", "--skip-unread"
        until(lambda: len(admin.items("orphans")) == 3)
        assert "give --promote" in admin.fails(*skipping)
        assert "promotes a standby" in admin(*skipping, "--promote")

    for claim in ("kept", "lost"):
        cluster.claim(claim, metadata=annotated())
        cluster.bound(claim)  # before its pod, as docs/recovery.md says
        node = cluster.running(cluster.pod(claim, claim))
        assert node == (cluster.nodes[0] if claim == "kept" else notes["lost"][0])
        assert cluster.sh(claim, f"cat /{claim}/note") == claim
    standby = protected(cluster, "kept")
    assert (standby, standbys.copies_of(cluster, "kept")[standby]["name"]) == notes["kept"]
    assert [one["name"] for one in orphans(admin, 1)] == [lost]
    delete_old_copies(cluster, admin, 1)


@pytest.mark.long
def test_a_failover_ends_the_move_that_its_dead_node_was_in(cluster, admin):
    (writer,) = writers.stateful_set(cluster, metadata=annotated())
    old, new = writer.node, protected(cluster, *writer.claims)
    (third,) = set(cluster.nodes) - {old, new}
    with cluster.stopped(cluster.agent(third)):
        writers.reaching(cluster, writers.move(cluster, "data-db-0", node=third), "Sending")
        with powered_off(cluster, old):
            made = writers.move(cluster, "data-db-0", failover="manual")
            assert "may still be writing" in writers.ended(cluster, made)["message"]
            made = writers.move(cluster, "data-db-0", failover="forced")
            assert writers.ended(cluster, made)["phase"] == "Done"
            cluster.sandbox.kubectl(
                "delete", "pod", "db-0", "--force", "--wait=false", "-n", cluster.namespace
            )
            assert writer.writing().node == new
    delete_old_copies(cluster, admin)


@pytest.mark.long
def test_a_standby_leaves_a_cordoned_node_and_keeps_fresh_beside_a_claim_that_fits_nowhere(cluster):
    cluster.claim("data", metadata=annotated())
    source = cluster.running(cluster.pod("first", "data"))
    cluster.cordon(first := protected(cluster, "data"))
    (second,) = set(cluster.nodes) - {source, first}
    until(lambda: list(standbys.copies_of(cluster, "data")) == [second])

    cluster.claim("large", "1Gi", node=source, volumeMode="Block")
    cluster.leave_free(second, 64 * MiB)
    cluster.running(cluster.pod("second", "data", "large"))
    cluster.patch("pvc", "large", metadata=annotated())
    cluster.event("large", "No node can hold a standby", "it is cordoned")
    standbys.refreshed(cluster, second, "data")
