"""A retained volume goes to another claim: it isn't deleted, and its record follows."""

import pytest

from moorage.kube.timestamps import timestamp
from tests.support.api import name_of
from tests.support.repairs import lose_objects, orphans, record, reference
from tests.support.waiting import until

DELETE = {"persistentVolumeReclaimPolicy": "Delete"}


def release(cluster, keep, *claims, node="node-1"):
    """The names of their PVs, once those are Released and reported."""
    for claim in claims:
        cluster.claim(claim, storage_class=keep, node=node)
    volumes = [name_of(cluster.bound(claim)) for claim in claims]
    cluster.remove("pvc", *claims)
    until(lambda: all(cluster.get("pv", one)["status"]["phase"] == "Released" for one in volumes))
    until(lambda: cluster.pool(node).get("retained", {}).keys() >= set(volumes))
    return volumes


def wait_for_record(cluster, volume, claim, *, released=False, node="node-1"):
    def owner():
        stored = record(cluster, node, volume)
        return stored["claim"]["name"], stored["released"]

    until(lambda: owner() == (claim, released), what=f"the record to name {claim}")


def test_one_patch_that_rebinds_and_sets_delete_destroys_nothing(cluster, keep):
    volumes = release(cluster, keep, *(f"old-{number}" for number in range(9)))
    for number, volume in enumerate(volumes):
        name, uid = f"new-{number}", None
        if number % 3:  # the claim first, and its UID with the patch or not
            made = cluster.claim(name, storage_class=keep, volumeName=volume)
            uid = made["metadata"]["uid"] if number % 3 == 2 else None
        cluster.patch("pv", volume, spec={"claimRef": reference(cluster, name, uid), **DELETE})
        if not number % 3:
            cluster.claim(name, storage_class=keep)

    for number, volume in enumerate(volumes):
        assert name_of(cluster.bound(f"new-{number}")) == volume
        wait_for_record(cluster, volume, f"new-{number}")
    assert len(cluster.on_disk()) == 2 * len(volumes)


def test_a_stale_phase_deletes_nothing(cluster, keep):
    """With Kubernetes' controller stopped, every PV stays Released whatever its spec says."""
    reserved, freed, bound, doomed = release(cluster, keep, "a", "b", "c", "d")
    with cluster.stopped(cluster.sandbox.control_plane.controller_manager):
        uid = cluster.claim("c", storage_class=keep)["metadata"]["uid"]
        cluster.patch("pv", reserved, spec={"claimRef": reference(cluster, "a"), **DELETE})
        cluster.patch("pv", freed, spec={"claimRef": None, **DELETE})
        cluster.patch("pv", bound, spec={"claimRef": reference(cluster, "c", uid), **DELETE})
        cluster.event(bound, "The volume is kept", namespace="default")
        cluster.patch("pv", doomed, spec=DELETE)
        until(lambda: len(cluster.on_disk()) == 6)
    assert {name.partition(".")[0] for name in cluster.on_disk()} == {reserved, freed, bound}
    cluster.claim("a", storage_class=keep)
    cluster.claim("b", storage_class=keep, volumeName=freed)
    assert [name_of(cluster.bound(claim)) for claim in "abc"] == [reserved, freed, bound]


def test_nothing_is_deleted_while_a_claim_of_any_namespace_names_the_pv(cluster, admin, keep):
    (volume,) = release(cluster, keep, "old")
    spec = cluster.claim("model", storage_class=keep)["spec"] | {"volumeName": volume}
    cluster.create("pvc", cluster.namespace, "default", spec=spec)
    cluster.undo.callback(cluster.delete, "pvc", cluster.namespace, "default")
    assert "names" in admin.fails("orphans", "delete", volume, "--yes")

    cluster.patch("pv", volume, spec=DELETE)
    cluster.event(
        volume, f"the claim default/{cluster.namespace} names this PV", namespace="default"
    )
    assert cluster.on_disk()
    cluster.delete("pvc", cluster.namespace, "default")
    until(lambda: not cluster.on_disk())


def test_recover_gives_a_claim_the_volume_that_it_had_last(cluster, admin, keep):
    old, new = release(cluster, keep, "data", "data-new")
    cluster.patch("pv", new, spec={"claimRef": reference(cluster, "data")})
    cluster.claim("data", storage_class=keep)
    assert name_of(cluster.bound("data")) == new
    wait_for_record(cluster, new, "data")
    wait_for_record(cluster, old, "data", released=True)

    lose_objects(cluster, "node-1")
    orphans(admin, old, new)
    admin("recover")
    cluster.claim("data", storage_class=keep)
    assert name_of(cluster.bound("data")) == new
    admin("orphans", "delete", old, "--yes")


def test_recover_shows_both_where_an_agent_missed_the_change(cluster, admin, keep):
    cluster.claim("data", storage_class=keep, node="node-2")
    old = name_of(cluster.bound("data"))
    until(lambda: record(cluster, "node-2", old)["delivered"])
    (new,) = release(cluster, keep, "data-new")
    with cluster.stopped(cluster.agent("node-2")):
        cluster.remove("pvc", "data")
        cluster.patch("pv", new, spec={"claimRef": reference(cluster, "data")})
        wait_for_record(cluster, new, "data")
        lose_objects(cluster, "node-1")
    orphans(admin, old, new)

    said = admin.fails("recover")
    assert all(word in said for word in ("2 volumes", old, new))
    assert cluster.list("pv") == []
    admin("orphans", "delete", old, new, "--yes")


@pytest.mark.parametrize("way", ["populator", "adopt"])
def test_the_record_follows_a_hand_over(cluster, admin, keep, way):
    if way == "populator":
        source = {"apiGroup": "example.com", "kind": "Backup", "name": "monday"}
        uid = cluster.claim("real", storage_class=keep, dataSourceRef=source)["metadata"]["uid"]
        cluster.claim("prime", storage_class=keep, node="node-1")
        volume = name_of(cluster.bound("prime"))
        cluster.patch("pv", volume, spec={"claimRef": reference(cluster, "real", uid)})
        cluster.bound("real")
    else:
        (volume,) = release(cluster, keep, "first")
        admin("orphans", "adopt", volume, "--as", "real")
    wait_for_record(cluster, volume, "real")

    lose_objects(cluster, "node-1")
    assert orphans(admin, volume)[volume]["claim"] == "real"
    admin("orphans", "delete", volume, "--yes")


def test_a_released_pv_is_listed_with_its_volumes_age(cluster, admin, keep):
    (volume,) = release(cluster, keep, "data")
    wait_for_record(cluster, volume, "data", released=True)
    made = timestamp(record(cluster, "node-1", volume)["created"] // 10**9)
    cluster.remove("pv", volume)
    until(lambda: not orphans(admin, volume)[volume]["released"])
    until(lambda: timestamp() > made)  # both are in whole seconds
    admin("recover")
    assert cluster.get("pv", volume)["metadata"]["creationTimestamp"] > made
    cluster.claim("data", storage_class=keep)
    cluster.bound("data")
    cluster.remove("pvc", "data")

    until(lambda: orphans(admin, volume)[volume]["created"] == made)
