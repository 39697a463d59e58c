"""From claim to PV and back, through crashes, and what users are told when it can't be done."""

import json
import textwrap

import pytest

from moorage.sandbox.node import POOL_PATH
from moorage.util.quantity import GiB, MiB
from tests.support.api import Api, annotations, finalizers, labels, name_of
from tests.support.cluster import DRIVER, NODE_LABEL, SELECTED_NODE, prefer
from tests.support.waiting import until

ADMISSION = "moorage.dev/admission"
FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer"


def record(cluster, node, volume_name):
    return cluster.sandbox.machine(node).path(f"{POOL_PATH}/records/{volume_name}.json")


def is_delivered(cluster, node, volume_name):
    return json.loads(record(cluster, node, volume_name).read_text())["delivered"]


@pytest.fixture
def without_pvs(cluster):
    """Holds every volume between being made and getting its PV, until it is called."""
    policy = f"""
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicy
        metadata: {{name: no-pvs}}
        spec:
          matchConstraints:
            resourceRules:
              - apiGroups: [""]
                apiVersions: [v1]
                operations: [CREATE]
                resources: [persistentvolumes]
          validations: [{{expression: "false", message: "held by {cluster.namespace}"}}]
        ---
        apiVersion: admissionregistration.k8s.io/v1
        kind: ValidatingAdmissionPolicyBinding
        metadata: {{name: no-pvs}}
        spec: {{policyName: no-pvs, validationActions: [Deny]}}
    """
    policy = textwrap.dedent(policy)
    probe = {
        "metadata": {"name": "probe"},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1"},
            "hostPath": {"path": "/x"},
        },
    }

    def refused():
        return cluster.http.post("/api/v1/persistentvolumes?dryRun=All", json=probe).is_error

    def allow():
        cluster.sandbox.kubectl("delete", "--ignore-not-found", "-f-", stdin=policy)
        until(lambda: not refused())

    cluster.sandbox.kubectl("create", "-f-", stdin=policy)
    until(refused)
    yield allow
    allow()


def test_a_volume_that_never_got_its_pv_is_finished_or_removed(cluster, without_pvs):
    names = {}
    for claim, size in [
        ("deleted", 32 * MiB),
        ("deleted-unseen", 32 * MiB),
        ("kept", 2 * GiB - 64 * MiB),
    ]:
        names[claim] = f"pvc-{cluster.claim(claim, size, node='node-1')['metadata']['uid']}"
        cluster.event(claim, "held by")
    assert len(cluster.on_disk()) == 6

    cluster.remove("pvc", "deleted")
    until(lambda: len(cluster.on_disk()) == 4)
    with cluster.stopped(cluster.agent("node-1")):
        cluster.remove("pvc", "deleted-unseen")
        without_pvs()
    assert name_of(cluster.bound("kept")) == names["kept"], "its own first try holds the space"
    until(lambda: cluster.on_disk() == [f"{names['kept']}.img", f"{names['kept']}.json"])


def test_a_stale_cached_claim_does_not_make_its_volume_again(cluster, without_pvs):
    agent = cluster.agent("node-1")
    cluster.claim("data", node="node-1")
    cluster.event("data", "held by")
    # Frozen, the agent wakes with the claim in its cache and a retry due.
    cluster.sandbox.exec("node-1", "kill", "-STOP", str(agent.pid))
    try:
        cluster.remove("pvc", "data")
        without_pvs()
    finally:
        cluster.sandbox.exec("node-1", "kill", "-CONT", str(agent.pid))
    cluster.claim("later", node="node-1")
    later = name_of(cluster.bound("later"))
    until(lambda: cluster.on_disk() == [f"{later}.img", f"{later}.json"])
    assert list(map(name_of, cluster.list("pv"))) == [later]


def test_delete_is_honoured_when_the_pv_is_deleted_first(cluster):
    cluster.claim("data", node="node-1")
    name = name_of(cluster.bound("data"))
    with cluster.stopped(cluster.agent("node-1")):
        cluster.delete("pv", name)
        cluster.remove("pvc", "data")
        until(lambda: finalizers(cluster.get("pv", name)) == [FINALIZER])
        assert cluster.on_disk()
    until(lambda: not cluster.get("pv", name))
    assert cluster.on_disk() == []


def test_retain_keeps_the_data_in_either_order_and_a_hand_written_pv_gets_it_back(cluster):
    cluster.claim("used", storage_class=cluster.storage_class(reclaimPolicy="Retain"))
    cluster.claim("changed", node="node-1")
    cluster.running(cluster.pod("app", "used", node="node-1"))
    cluster.sh("app", "echo retained > /used/note")
    used, changed = cluster.bound("used"), cluster.bound("changed")
    cluster.patch("pv", name_of(changed), spec={"persistentVolumeReclaimPolicy": "Retain"})
    until(lambda: FINALIZER not in finalizers(cluster.get("pv", name_of(changed))))
    until(lambda: is_delivered(cluster, "node-1", name_of(changed)))

    cluster.remove("pod", "app")
    cluster.delete("pv", name_of(changed))
    cluster.remove("pvc", "used", "changed")
    cluster.remove("pv", name_of(used), name_of(changed))
    cluster.sandbox.restart("node-1")

    by_hostname = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node-1"]}
    for claim, old in [("again", used), ("spare", changed)]:
        spec = {key: old["spec"][key] for key in ("accessModes", "capacity", "csi")}
        spec["nodeAffinity"] = {
            "required": {"nodeSelectorTerms": [{"matchExpressions": [by_hostname]}]}
        }
        cluster.create("pv", claim, spec=spec)
        cluster.claim(claim, storage_class="", volumeName=claim)
    cluster.running(cluster.pod("app", "again", "spare"))
    assert cluster.sh("app", "cat /again/note") == "retained"
    assert labels(cluster.get("pv", "again"))[NODE_LABEL] == "node-1"


@pytest.mark.parametrize("fields", [("name",), ("name", "uid")], ids=["by name", "half bound"])
def test_no_empty_volume_is_made_for_a_claim_that_a_pv_is_reserved_for(cluster, fields):
    metadata = cluster.claim("data", "64Mi")["metadata"]
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "32Mi"},  # too small, so that Kubernetes goes no further
        "claimRef": {key: metadata[key] for key in ("namespace", *fields)},
        "csi": {"driver": DRIVER, "volumeHandle": "v1:default:recovered"},
    }
    rule = {"key": NODE_LABEL, "operator": "In", "values": ["node-1"]}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    cluster.create("pv", "recovered", spec=spec)
    until(lambda: labels(cluster.get("pv", "recovered")), what="the controller to have seen it")

    cluster.patch("pvc", "data", metadata={"annotations": {SELECTED_NODE: "node-2"}})

    cluster.event("data", "the PV recovered is reserved for this claim")
    assert not cluster.on_disk()
    cluster.remove("pvc", "data")
    cluster.remove("pv", "recovered")


def test_a_volume_that_another_pv_names_is_not_deleted(cluster):
    cluster.claim("data", node="node-1")
    volume = cluster.bound("data")
    keys = ("accessModes", "capacity", "csi", "nodeAffinity")
    cluster.create("pv", "twin", spec={key: volume["spec"][key] for key in keys})
    until(lambda: labels(cluster.get("pv", "twin")))
    cluster.remove("pvc", "data")
    cluster.event(name_of(volume), "the PV twin names it too", namespace="default")
    assert cluster.on_disk()
    cluster.remove("pv", "twin")


def test_labels_are_repaired_and_copied_marks_admit_nothing(cluster):
    cluster.claim("data", node="node-1")
    name = name_of(cluster.bound("data"))
    original = cluster.get("pvc", "data")
    cluster.patch("pv", name, metadata={"labels": {NODE_LABEL: "node-2"}})
    cluster.patch("pvc", "data", metadata={"labels": None})
    until(lambda: labels(cluster.get("pv", name)) == {NODE_LABEL: "node-1"})
    until(lambda: labels(cluster.get("pvc", "data")) == {NODE_LABEL: "node-1"})

    copied = {
        "labels": labels(original),
        "annotations": {ADMISSION: annotations(original)[ADMISSION]},
    }
    cluster.claim("copy", metadata=copied)
    until(lambda: not labels(cluster.get("pvc", "copy")))
    assert cluster.running(cluster.pod("app", "copy", node="node-3")) == "node-3"
    assert len(cluster.on_disk("node-1")) == 2


def test_a_node_with_no_room_gives_all_of_the_claims_back_and_the_pod_runs_elsewhere(cluster):
    cluster.claim("a", "600Mi")
    cluster.claim("b", "600Mi")
    hog = f"{POOL_PATH}/hog"
    # The disk fills behind the back of the ledger, which still sees room for both.
    with cluster.stopped(cluster.agent("node-1")):
        cluster.pod("app", "a", "b", affinity=prefer("node-1"))
        until(lambda: all(ADMISSION in annotations(cluster.get("pvc", name)) for name in "ab"))
        cluster.sandbox.exec("node-1", "fallocate", "-l", "1600M", hog)
    try:
        cluster.event("a", "node-1 gave the claim back", "needs 600Mi", "free")
        assert cluster.running("app") != "node-1"
        assert cluster.on_disk("node-1") == []
    finally:
        cluster.sandbox.exec("node-1", "rm", hog)


@pytest.mark.long
def test_a_group_that_was_only_half_admitted_is_given_back(cluster):
    with cluster.stopped(cluster.sandbox.control_plane.controller):
        first, second = (cluster.claim(name, node="node-1")["metadata"]["uid"] for name in "ab")
        admission = {
            "format": 1,
            "uid": first,
            "node": "node-1",
            "need": {"pool": "default", "size": 32 * MiB, "filesystem": "ext4"},
            "others": [{"name": "b", "uid": second}],
        }
        marks = {
            "annotations": {ADMISSION: json.dumps(admission)},
            "labels": {NODE_LABEL: "node-1"},
        }
        controller = Api(
            cluster.sandbox.account_kubeconfig("moorage-controller"), cluster.namespace
        )
        controller.patch("pvc", "a", metadata=marks)
        cluster.pod("app", "a", "b")
        cluster.event("a", "Not all of the pod's claims were admitted")
        assert cluster.on_disk() == []
    cluster.running("app")


def test_wrong_claims_are_told_the_field_and_the_fix(cluster):
    cases = {
        "key": (
            {"storage_class": cluster.storage_class({"pol": "x"})},
            "'pol'",
            "Did you mean pool?",
        ),
        "pool": (
            {"storage_class": cluster.storage_class({"pool": "defualt"})},
            "parameter pool",
            "default?",
        ),
        "fs": (
            {"storage_class": cluster.storage_class({"csi.storage.k8s.io/fstype": "zfs"})},
            "fstype can't be 'zfs'",
            "btrfs, ext4, xfs",
        ),
        "mode": ({"accessModes": ["ReadWriteMany"]}, "accessModes", "Use ReadWriteOnce"),
        "selector": ({"selector": {"matchLabels": {"a": "b"}}}, "make it again without"),
        "huge": ({"size": "2Pi"}, "resources.requests.storage", "1Pi"),
        "large": ({"size": "3Gi"}, "has 2Gi free", "3Gi is needed"),
    }
    for name, (fields, *_) in cases.items():
        cluster.claim(name, **fields)
        cluster.pod(name, name)
    for name, (_, *words) in cases.items():
        cluster.event(name, *words)
    assert cluster.on_disk() == []


def test_a_claim_that_selects_a_full_node_is_unselected(cluster):
    cluster.claim("data", "3Gi", node="node-1")
    cluster.event("data", "node-1 can't take", "3Gi is needed")
    until(lambda: SELECTED_NODE not in annotations(cluster.get("pvc", "data")))
