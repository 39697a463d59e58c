"""`moorage rollback`, under the workloads that people have."""

import json

import pytest

from tests.support.admin import Admin
from tests.support.api import annotations, name_of
from tests.support.cluster import IDLE, IMAGE
from tests.support.waiting import until

CLAIMS = ("wal", "data")
BOTH = "pvc/wal", "pvc/data"
ORDER = "moorage.dev/rollback"


@pytest.fixture
def rollback(cluster):
    admin = Admin(cluster.sandbox.kubeconfig)
    command = "rollback", "-n", cluster.namespace
    return lambda *words, code=0: (admin.fails if code else admin)(*command, *words)


def deployment(cluster):
    """Its pod is replaced at once, so kubelet keeps the volumes staged. One of them is raw."""
    labels = {"app": "db"}
    cluster.claim("wal", metadata={"labels": labels})
    cluster.claim("data", metadata={"labels": labels}, volumeMode="Block")
    container = {"name": "main", "image": IMAGE, "command": ["sh", "-c", IDLE]}
    container["volumeMounts"] = [{"name": "wal", "mountPath": "/wal"}]
    container["volumeDevices"] = [{"name": "data", "devicePath": "/data"}]
    volumes = [{"name": one, "persistentVolumeClaim": {"claimName": one}} for one in CLAIMS]
    spec = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}
    template = {"metadata": {"labels": labels}, "spec": spec}
    cluster.create(
        "deployment", "db", spec={"selector": {"matchLabels": labels}, "template": template}
    )


def present_pod(cluster):
    def only():
        pods = [one for one in cluster.list("pod") if "deletionTimestamp" not in one["metadata"]]
        return len(pods) == 1 and name_of(pods[0])

    cluster.running(name := until(only))
    return name


def write(cluster, word):
    script = f"echo {word} > /wal/note; sync /wal/note; echo {word} | dd of=/data conv=fsync"
    cluster.sh(present_pod(cluster), script)


def read(cluster):
    return cluster.sh(present_pod(cluster), "cat /wal/note; head -n 1 /data").split()


def test_a_deployments_claims_go_back_to_a_group_and_forward_again(cluster, rollback):
    deployment(cluster)
    write(cluster, "old")
    members = cluster.members(cluster.group_snapshot("nightly", app="db"))
    write(cluster, "new")
    volumes = [name_of(cluster.bound(claim)) for claim in CLAIMS]

    plan = rollback(*BOTH, "--to", "nightly", "--dry-run")
    assert f"Evict the pod {present_pod(cluster)}." in plan
    assert "is of pvc/data pvc/wal" in rollback("pvc/wal", "--to", "nightly", code=1)
    assert "Did you mean nightly?" in rollback(*BOTH, "--to", "nigthly", code=1)
    assert "Block volume" in rollback("pvc/wal", "--to", members["data"], code=1)
    swapped = "--to", members["data"], "--to", members["wal"]
    assert "in the order of their claims" in rollback(*BOTH, *swapped, code=1)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    cluster.create("budget", "db", spec=spec)
    assert "PodDisruptionBudget" in rollback(*BOTH, "--to", "nightly", "--yes", code=1)
    cluster.delete("budget", "db")
    assert read(cluster) == ["new", "new"]

    rollback(*BOTH, "--to", "volumegroupsnapshot.groupsnapshot.storage.k8s.io/nightly", "--yes")
    assert read(cluster) == ["old", "old"]
    cluster.event("data", "rollback", "is done")
    kept = [f"{claim}-before-rollback-1" for claim in CLAIMS]
    for name in kept:
        cluster.ready(name)

    rollback(*BOTH, "--to", kept[0], "--to", f"vs/{kept[1]}", "--no-keep", "--yes")
    assert read(cluster) == ["new", "new"]
    assert [name_of(cluster.bound(claim)) for claim in CLAIMS] == volumes
    assert ORDER not in annotations(cluster.bound("wal"))
    assert len(cluster.list("snapshot")) == 4


def order(cluster, number, generation):
    """As a command leaves it that is killed before it has evicted anything."""
    volume = cluster.bound("data")
    member = {"claim": "data", "volumeHandle": volume["spec"]["csi"]["volumeHandle"]}
    member |= {"snapshot": "old", "generation": generation, "keepAs": "kept"}
    member["snapshotHandle"] = cluster.ready("old")["status"]["snapshotHandle"]
    text = {"format": 1, "id": f"{number:016}", "namespace": cluster.namespace, "members": [member]}
    cluster.patch("pv", name_of(volume), metadata={"annotations": {ORDER: json.dumps(text)}})


def reaches(cluster, number, phase):
    def status():
        found = json.loads(annotations(cluster.bound("data")).get(f"{ORDER}-status", "{}"))
        assert (found.get("id"), found.get("phase")) == (f"{number:016}", phase)
        return found

    return until(status)


def test_an_order_is_cancelled_or_taken_up_and_is_never_replayed(cluster, rollback):
    cluster.claim("data")
    node = cluster.running(cluster.pod("db", "data"))
    cluster.sh("db", "echo old > /data/note")
    cluster.ready(cluster.snapshot("old", "data"))
    cluster.sh("db", "echo new > /data/note")

    order(cluster, 1, generation=0)
    reaches(cluster, 1, "Fenced")
    assert "Another rollback" in rollback("data", "--to", "old", "--no-keep", code=1)
    rollback("data", "--cancel", "--yes")
    order(cluster, 2, generation=1)
    reaches(cluster, 2, "Fenced")
    cluster.patch("pv", name_of(cluster.bound("data")), metadata={"annotations": {ORDER: None}})
    cluster.running(cluster.pod("reader", "data"))  # so the lost order has ended
    order(cluster, 1, generation=0)  # as a restored etcd has it
    assert "generation 0" in reaches(cluster, 1, "Cancelled")["message"]
    assert cluster.sh("reader", "cat /data/note") == "new"

    order(cluster, 3, generation=2)
    reaches(cluster, 3, "Fenced")
    cluster.agent(node).restart()
    said = rollback("data", "--to", "old", "--no-wait", "--yes")
    assert "Evict the pod db, which nothing will make again." in said
    reaches(cluster, 3, "Done")
    cluster.ready(cluster.snapshot("other", "data"))
    assert "was not ordered" in rollback("data", "--to", "other", "--dry-run", code=1)
    assert "is done already" in rollback("data", "--to", "old", "--yes")
    cluster.ready("kept")
    cluster.running(cluster.pod("again", "data"))
    assert cluster.sh("again", "cat /data/note") == "old"
