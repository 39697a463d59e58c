"""One object harms only itself: odd ones, on the real API server."""

import json
import random

import pytest

from moorage.api import names
from tests.support import gauges, odd
from tests.support.admin import Admin
from tests.support.api import annotations, finalizers, name_of
from tests.support.cluster import DRIVER, NODE_LABEL, SELECTED_NODE, from_claim
from tests.support.cluster import from_snapshot as restoring
from tests.support.waiting import until

MAX_LINE = 4096
# Unlike a request, a PV's capacity is refused if it overflows an int64.
CAPACITIES = ["1", "100m", "1.5Ki", "1E", "1025Ti", "8Ei"]


def add_claims(cluster, chance):
    for number, size in enumerate(odd.QUANTITIES):
        cluster.claim(f"size-{number}", size, node=chance.choice(cluster.nodes))
    for number, name in enumerate(odd.NAMES):
        notes = {key: chance.choice(odd.NAMES) for key in chance.sample(odd.KEYS, 2)}
        notes |= {SELECTED_NODE: name}
        metadata = {"annotations": notes, "labels": {NODE_LABEL: chance.choice(odd.LABELS)}}
        cluster.claim(f"notes-{number}", metadata=metadata)
        if name:
            source = chance.choice([from_claim(name), restoring(name), {"volumeName": name}])
            cluster.claim(f"source-{number}", node="node-1", **source)
    cluster.pod("app", "notes-0", "notes-17", "size-13")


def add_snapshots(cluster, chance):
    for number, name in enumerate(odd.NAMES):
        field = chance.choice(["persistentVolumeClaimName", "volumeSnapshotContentName"])
        spec = {"source": {field: name}, "volumeSnapshotClassName": chance.choice(odd.NAMES[1:])}
        cluster.create("snapshot", f"snapshot-{number}", spec=spec)


def add_volumes_and_contents(cluster, chance):
    """As a careless admin might write them."""
    for number, handle in enumerate(odd.HANDLES):
        name, node = f"odd-{number}", chance.choice(odd.LABELS[1:])
        owner = {"namespace": cluster.namespace, "name": chance.choice([name, *odd.NAMES])}
        term = {"matchExpressions": [{"key": NODE_LABEL, "operator": "In", "values": [node]}]}
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": chance.choice(CAPACITIES)},
            "csi": {"driver": DRIVER, "volumeHandle": handle},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "claimRef": owner | {"uid": "gone"},
        }
        cluster.create("pv", name, spec=spec)
        spec = {"driver": DRIVER, "deletionPolicy": "Retain", "volumeSnapshotRef": owner}
        spec["source"] = {chance.choice(["volumeHandle", "snapshotHandle"]): handle}
        cluster.create("content", name, metadata={"labels": {NODE_LABEL: node}}, spec=spec)


@pytest.fixture
def tidied(cluster):
    """No node can delete what the odd handles name, so the usual clean-up would wait for ever."""
    yield cluster
    # The tests' own client can't decode the deep claim either.
    reset = {"metadata": {"managedFields": [{}]}}
    patch_claim(cluster, "deep", json.dumps(reset))
    until(lambda: remove_volumes_and_contents(cluster) is None)


def patch_claim(cluster, name, text):
    path = f"/api/v1/namespaces/{cluster.namespace}/persistentvolumeclaims/{name}"
    merge = {"Content-Type": "application/merge-patch+json"}
    return cluster.http.patch(path, content=text, headers=merge).text


def remove_volumes_and_contents(cluster):
    for kind in ("pv", "content"):
        for name in map(name_of, cluster.list(kind)):
            if name.startswith("odd-"):
                cluster.delete(kind, name)
                if (left := cluster.get(kind, name)) and finalizers(left):
                    cluster.patch(kind, name, metadata={"finalizers": None})


def add_deep_claim(cluster, name):
    """Its managedFields are nested deeper than Python can decode."""
    cluster.claim(name)
    entry = {"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1"}
    change = json.dumps({"metadata": {"managedFields": [entry | {"fieldsV1": "DEEP"}]}})
    stored = patch_claim(cluster, name, change.replace('"DEEP"', odd.nested(1500)))
    assert stored.count('"f:a"') == 1500, stored[:1000]


def exits(daemons):
    return [daemon.exits for daemon in daemons]


@pytest.mark.long
def test_odd_objects_stop_spin_and_crash_nothing(tidied):
    cluster, chance = tidied, random.Random(13)
    controller = cluster.sandbox.control_plane.controller
    agents = [cluster.agent(node) for node in cluster.nodes]
    logs = {one.log: one.log.stat().st_size for one in (controller, *agents)}
    before = exits([controller, *agents])
    add_claims(cluster, chance)
    add_snapshots(cluster, chance)
    add_volumes_and_contents(cluster, chance)
    crowd = {f"kubernetes.io/{number}": "x" for number in range(5000)}
    junk = {f"junk-{number}": one for number, one in enumerate(odd.ADMISSIONS)}
    for name, admission in junk.items():
        notes = {names.ADMISSION: admission, SELECTED_NODE: "node-2"}
        cluster.claim(name, metadata={"annotations": notes | (crowd if name == "junk-0" else {})})
    cluster.claim("waiting", metadata={"annotations": {names.ADMISSION: odd.ADMISSIONS[0]}})

    for name in junk:
        cluster.bound(name)
    assert crowd.items() <= annotations(cluster.get("pvc", "junk-0")).items()
    cluster.event("size-13", "is past 1Pi")
    with gauges.counting_writes(cluster) as writes:
        writes.settle()
    assert exits([controller, *agents]) == before

    claims = list(map(name_of, cluster.list("pvc")))
    add_deep_claim(cluster, "deep")
    controller.restart()
    admin = Admin(cluster.sandbox.kubeconfig)
    for command in (["status"], ["volumes", "-A"], ["snapshots", "-A"], ["orphans"]):
        assert max(map(len, admin(*command).splitlines()), default=0) < 10_000
        assert admin.items(*command) is not None
    assert admin.json("doctor")
    admin("forget-node", "absent", "--dry-run")
    admin("recover", "--dry-run")
    for claim in ("waiting", "deep", *chance.sample(claims, 12)):
        assert claim in admin("explain", f"pvc/{claim}", "-n", cluster.namespace)
    cluster.claim("normal", node="node-3")
    cluster.bound("normal")
    assert exits(agents) == before[1:]
    for log, start in logs.items():
        assert max(map(len, log.read_bytes()[start:].splitlines()), default=0) < MAX_LINE
    assert all(len(event["message"]) <= 1024 for event in own_events(cluster))


def own_events(cluster):
    events = cluster.list("event")
    return [one for one in events if one["source"].get("component", "").startswith("moorage")]
