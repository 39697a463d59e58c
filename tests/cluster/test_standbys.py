"""A standby's life while its node is well."""

import re

from moorage.sandbox.node import POOL_PATH
from moorage.util.quantity import MiB
from tests.support import standbys, writers
from tests.support.cluster import node_of
from tests.support.standbys import annotated, protected
from tests.support.waiting import until

ZONE = "topology.kubernetes.io/zone"


def annotate(cluster, claim, value):
    cluster.patch("pvc", claim, metadata={"annotations": {"moorage.dev/standby": value}})


def test_it_is_placed_in_another_zone_shows_its_age_and_costs_no_write_when_idle(cluster, admin):
    source, _, other_zone = cluster.nodes
    for node in cluster.nodes:
        cluster.patch("node", node, metadata={"labels": {ZONE: "ab"[node == other_zone]}})
        cluster.undo.callback(cluster.patch, "node", node, metadata={"labels": {ZONE: None}})
    cluster.claim("filler", "64Mi", node=other_zone)
    free = cluster.pool(other_zone)["totalBytes"] - 64 * MiB
    with_standby = cluster.storage_class(metadata=annotated(interval=" '10S' "))
    cluster.claim("data", storage_class=with_standby, node=source)
    cluster.claim("log", node=source)
    cluster.running(cluster.pod("app", "data", "log"))
    cluster.event("data", "also needs log, with no standby")
    assert "also needs log" in admin("explain", "pvc/data", "-n", cluster.namespace)
    annotate(cluster, "log", "30")
    cluster.event("log", "'30'", "with its unit")
    annotate(cluster, "log", "1m")
    assert protected(cluster, "data", "log") == other_zone
    until(lambda: cluster.pool(other_zone)["freeBytes"] == free - 64 * MiB)

    listed = admin.items("volumes", "-n", cluster.namespace)
    wanted = {"node": other_zone, "intervalSeconds": 10, "state": "Current", "ageSeconds": 20}
    assert {one["claim"]: one["standby"] for one in listed} == {
        "data": wanted,
        "log": wanted,
        "filler": None,
    }
    assert f"{other_zone} <20 s" in admin("volumes", "-n", cluster.namespace)
    assert "less than 20 s old" in admin("explain", "pvc/log", "-n", cluster.namespace)
    assert admin.items("orphans") == []

    def writes_nothing():
        """A new filesystem takes a moment to become idle."""
        kinds = ("nodestorage", "pv", "pvc", "event")
        before = [one for kind in kinds for one in cluster.list(kind)]
        standbys.refreshed(cluster, other_zone, "data")
        return before == [one for kind in kinds for one in cluster.list(kind)]

    until(writes_nothing, 120)

    annotate(cluster, "data", "10 secunds")
    cluster.event("data", "nothing is changed")
    with cluster.stopped(cluster.agent(source)):
        annotate(cluster, "log", "off")
        until(lambda: "equalAt" in standbys.copies_of(cluster, "data")[other_zone])
        assert re.search(rf"{other_zone} \d+ s", admin("volumes", "-n", cluster.namespace))
        assert standbys.copies_of(cluster, "log"), "It went without its source's word."
    until(lambda: not standbys.copies_of(cluster, "log"))
    cluster.event("log", "is being removed, as it was turned off")
    assert protected(cluster, "data") == other_zone

    annotate(cluster, "data", None)
    cluster.patch("class", with_standby, metadata={"annotations": {"moorage.dev/standby": None}})
    cluster.event("data", "is being removed, because neither it nor its class")


def test_it_follows_a_resize_a_move_and_a_drain_and_a_failover_to_a_live_node_loses_nothing(
    cluster, admin
):
    (writer,) = writers.stateful_set(cluster, metadata=annotated())
    first, standby = writer.node, protected(cluster, *writer.claims)
    (third,) = set(cluster.nodes) - {first, standby}
    cluster.request("data-db-0", "48Mi")
    until(lambda: cluster.bound("data-db-0")["spec"]["capacity"]["storage"] == "48Mi")
    name = standbys.copies_of(cluster, "data-db-0")[standby]["name"]
    assert writers.ended(cluster, writers.move(cluster, "data-db-0", node=third))["phase"] == "Done"

    def followed():
        end = standbys.copies_of(cluster, "data-db-0")[standby]
        return (end["name"], end["peer"], end["stored"]["sizeBytes"]) == (name, third, 48 * MiB)

    until(followed)
    said = admin("drain", standby, "--yes")
    cluster.patch("node", standby, spec={"unschedulable": None})
    assert "again elsewhere" in said
    assert protected(cluster, *writer.claims) == first

    said = admin("failover", "pvc/wal-db-0", "-n", cluster.namespace, "--yes", "--force")
    assert "this is a move, and nothing is lost" in said
    assert writer.node == first
    numbers = [number for number, _ in writer.writing().acks]
    assert numbers == sorted(set(numbers))
    protected(cluster, *writer.claims)


def test_a_pool_with_no_cheap_snapshots_or_no_node_that_fits_gets_an_event(cluster, admin):
    node, machine = cluster.nodes[0], cluster.sandbox.machine(cluster.nodes[0])
    script = "truncate -s 128M $0 && mkfs.ext4 -q $0 && mount -o loop,X-mount.mkdir $0 $1"
    places = "/var/lib/disks/plain.img", f"{POOL_PATH}-plain"
    machine.run("sh", "-c", script, *places)
    cluster.undo.callback(machine.run, "sh", "-c", "umount -l $1 && rm $0", *places)
    cluster.add_pools(node, {"name": "plain", "type": "file", "path": places[1], "size": "64Mi"})
    until(lambda: cluster.pool(node, "plain"))
    cluster.claim("plain", storage_class=cluster.storage_class({"pool": "plain"}), node=node)
    cluster.claim("pinned")
    cluster.running(cluster.pod("pinned", "pinned", node=node))
    for claim in ("plain", "pinned"):
        assert node_of(cluster.bound(claim)) == node
        annotate(cluster, claim, "30s")
    cluster.event("plain", "needs cheap snapshots", f"--to {node} --pool default")
    cluster.event("pinned", "No node can hold a standby", "nodeSelector")
    assert "nodeSelector" in admin("explain", "pvc/pinned", "-n", cluster.namespace)
