"""`explain` of pods, snapshots, copies and mounts, and whether the API allows its fixes."""

import pytest

from moorage.sandbox.node import POOL_PATH
from tests.support.api import name_of
from tests.support.cluster import from_claim, from_snapshot, prefer
from tests.support.waiting import until


@pytest.fixture
def says(cluster, admin):
    """Waits until `explain` says all of these words, and returns its answer."""

    def wait(subject, *words):
        def ask():
            found = admin.json("explain", subject, "-n", cluster.namespace)
            assert all(word in f"{found['reason']} {found['fix']}" for word in words), found
            return found

        return until(ask)

    return wait


def test_a_pod_is_explained_by_its_claims_and_their_nodes(cluster, admin, says):
    for claim, node in (("data", "node-1"), ("log", "node-2")):
        cluster.claim(claim, node=node)
    cluster.claim("huge", "1Ti")
    cluster.cordon("node-1")
    cluster.pod("tied", "data")
    cluster.pod("torn", "data", "log")
    cluster.pod("greedy", "huge")
    cluster.pod("typo", volumes=[{"name": "it", "persistentVolumeClaim": {"claimName": "dta"}}])
    cluster.pod("plain", node="nowhere")
    cluster.pod("fine", "log")

    says("pod/tied", "tie it to node-1, but it is cordoned", "kubectl uncordon node-1")
    says("pod/torn", "different nodes", "data on node-1, log on node-2")
    says("pod/typo", "Its claim dta is Missing", "Did you mean data?")
    says("pod/plain", "uses no claim")
    greedy = says("pods/greedy", "Its claim huge is Pending. No node can take huge")
    assert not greedy["ready"]
    assert "Make the claim again with a smaller size" in greedy["nodes"][1]["fix"]
    assert says("po/fine", "doesn't wait for them")["ready"]
    assert f"Claims:\n  {cluster.namespace}/log is Bound." in admin(
        "explain", "pod/fine", "-n", cluster.namespace
    )
    assert "Did you mean fine?" in admin.fails("explain", "pod/fin", "-n", cluster.namespace)


def test_a_snapshot_is_explained_until_it_is_ready_and_while_it_stays(cluster, admin, says):
    cluster.claim("data")
    cluster.snapshot("typo", "dta")
    cluster.snapshot("backup", "data", "morage")
    says("snapshot/typo", "Did you mean data?", "make the snapshot again")
    says("snapshot/backup", "data is not bound yet")
    cluster.pod("app", "data", node="node-1")
    says("vs/backup", "Correct volumeSnapshotClassName")

    cluster.patch("snapshot", "backup", spec={"volumeSnapshotClassName": "moorage"})
    full_name = "volumesnapshot.snapshot.storage.k8s.io/backup"
    assert says(full_name, "32Mi in pool default on node-1, and waits for nothing")["ready"]
    assert "Did you mean backup?" in admin.fails("explain", "vs/bakup", "-n", cluster.namespace)

    cluster.claim("restore", **from_snapshot("backup"))
    cluster.delete("snapshot", "backup")
    assert says("vs/backup", "stays until restore")["phase"] == "Terminating"


def test_a_copy_whose_source_does_not_answer_has_stalled(cluster, says):
    cluster.claim("source", node="node-1")
    cluster.bound("source")
    with cluster.stopped(cluster.agent("node-1")):
        cluster.claim("clone", node="node-2", **from_claim("source"))
        says("clone", "copy from node-1 to node-2 has stalled", "The link to node-1", "resumes")
    says("clone", "on node-2, and waits for nothing")


def test_a_volume_that_will_not_mount_is_explained_with_the_steps(cluster, says):
    cluster.claim("data")
    cluster.claim("odd", storage_class=cluster.storage_class(mountOptions=["nonesuch"]))
    cluster.pod("odd", "odd", node="node-2")
    cluster.running(cluster.pod("first", "data", node="node-1"))
    volume = name_of(cluster.bound("data"))
    says("pod/odd", "Kubelet failed to mount it", "nonesuch")
    cluster.remove("pod", "first", "odd")
    until(lambda: volume not in cluster.sandbox.exec("node-1", "losetup"))
    image = f"{POOL_PATH}/volumes/{volume}.img"
    cluster.sandbox.exec("node-1", "debugfs", "-w", "-f-", image, stdin="clri <2>\nssv state 3")

    cluster.pod("app", "data")
    says("pod/app", "found damaged", f"e2fsck -f {image}")
    cluster.event("data", "To repair it")
    cluster.remove("pod", "app")
    assert not says("data", "found damaged", f"e2fsck -f {image}")["ready"]


def test_the_api_forbids_the_changes_for_which_messages_say_to_make_an_object_again(cluster):
    def allowed(kind, name, **change):
        try:
            cluster.patch(kind, name, **change)
        except AssertionError as refusal:
            return '"code":422' not in str(refusal) and pytest.fail(str(refusal))
        return True

    def size(storage):
        return {"resources": {"requests": {"storage": storage}}}

    selector = {"matchLabels": {"a": "b"}}
    cluster.claim("pending", "64Mi", selector=selector, **from_snapshot("absent"))
    cluster.pod("pending", "pending", node="nowhere")
    cluster.claim("bound", node="node-1")
    volume, storage_class = name_of(cluster.bound("bound")), cluster.storage_class()
    cluster.snapshot("untaken", "absent")
    forbidden = {
        ("pvc", "pending"): [
            *map(size, ("32Mi", "128Mi")),
            {"accessModes": ["ReadWriteOncePod"]},
            {"volumeMode": "Block"},
            {"selector": None},
            {"dataSource": None, "dataSourceRef": None},
            {"storageClassName": "moorage"},
        ],
        ("pod", "pending"): [
            {"nodeSelector": None},
            {"affinity": prefer("node-1")},
            {"schedulerName": "other"},
        ],
        ("pv", volume): [
            {"csi": {"fsType": "xfs"}},
            {"csi": {"volumeHandle": "other"}},
            {"volumeMode": "Block"},
        ],
        ("snapshot", "untaken"): [{"source": {"persistentVolumeClaimName": "bound"}}],
    }

    for (kind, name), changes in forbidden.items():
        assert not [change for change in changes if allowed(kind, name, spec=change)]
    assert not allowed("class", storage_class, parameters={"pool": "other"})
    assert allowed("class", storage_class, mountOptions=["noatime"])
    assert allowed("pv", volume, spec={"mountOptions": ["noatime"]})
