"""`moorage sidecar` under leader election."""

import pytest

from moorage.csi.proto import csi_pb2 as csi
from moorage.util.quantity import GiB
from tests.sidecar import roles
from tests.sidecar.proxy import Refusal, with_capabilities
from tests.sidecar.story import provision_snapshot_resize
from tests.support.api import annotations, name_of
from tests.support.cluster import NODE_LABEL
from tests.support.driver import Code
from tests.support.waiting import until

FOREIGN = "central.example.com"
EBS = "ebs.csi.aws.com"
Rpc = csi.ControllerServiceCapability.RPC


@pytest.mark.long
def test_a_standby_takes_over_and_does_every_job_with_topology_from_csi_nodes(cluster):
    cluster.install(FOREIGN, storageCapacity=True)
    proxy = cluster.proxy(FOREIGN, "node-1")
    cluster.sidecar(FOREIGN, "node-1", "--mode=registration", role=[])
    cluster.bind_snapshots(FOREIGN)
    flags = [
        "--leader-election",
        "--enable-capacity",
        "--capacity-ownerref-level=-1",
        "--default-fstype=xfs",
    ]
    flags += [
        f"--leader-election-{term}"
        for term in ("lease-duration=6s", "renew-deadline=5s", "retry-period=500ms")
    ]

    def holders():
        leases = [lease for lease in cluster.list("lease") if "moorage" not in name_of(lease)]
        return [lease["spec"].get("holderIdentity") for lease in leases]

    first = cluster.sidecar(FOREIGN, "node-1", *flags, register=False, POD_NAME="first")
    until(lambda: holders() == ["first"] * 3)
    cluster.sidecar(FOREIGN, "node-1", *flags, register=False, POD_NAME="second")
    first.stop()
    storage_class = cluster.storage_class(provisioner=FOREIGN, allowVolumeExpansion=True)
    provision_snapshot_resize(cluster, storage_class, "node-1")

    assert holders() == ["second"] * 3
    where = proxy.calls["CreateVolume"][0].accessibility_requirements
    assert [dict(one.segments) for one in (*where.requisite, *where.preferred)] == [
        {NODE_LABEL: "node-1"}
    ] * 2
    (published,) = cluster.list("capacity")
    assert (
        published["metadata"]["labels"]["csi.storage.k8s.io/managed-by"] == "external-provisioner"
    )


def bind(cluster, name, driver, **source):
    storage_class = cluster.storage_class(provisioner=driver, allowVolumeExpansion=True)
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "storageClassName": storage_class,
    }
    cluster.create("pv", name, spec=spec | source)
    cluster.claim(
        name,
        "1Gi",
        storage_class,
        volumeName=name,
        volumeMode=source.get("volumeMode", "Filesystem"),
    )
    cluster.bound(name)


def resize_status(cluster, claim):
    status = cluster.get("pvc", claim)["status"]
    conditions = {one["type"] for one in status.get("conditions", ())}
    return status.get("allocatedResourceStatuses", {}).get("storage"), conditions


def state(cluster, name):
    """The state of a resize, as this Kubernetes keeps it."""
    return name if cluster.recovers_resizes else None


def test_a_migrated_in_tree_pv_is_resized_and_stays_in_tree(cluster):
    proxy = cluster.proxy(EBS, "node-1")
    proxy.overrides["ControllerGetCapabilities"] = with_capabilities(Rpc.EXPAND_VOLUME)
    proxy.overrides["ControllerExpandVolume"] = lambda request, _: (
        csi.ControllerExpandVolumeResponse(
            capacity_bytes=request.capacity_range.required_bytes, node_expansion_required=False
        )
    )
    cluster.sidecar(EBS, "node-1", "--leader-election", register=False, role=[roles.RESIZER])
    source = {"volumeID": "aws://us-east-1a/vol-0123", "fsType": "ext4"}
    bind(cluster, "legacy", "kubernetes.io/aws-ebs", awsElasticBlockStore=source)
    cluster.request("legacy", "2Gi")
    cluster.grown("legacy", "2Gi")

    (call,) = proxy.calls["ControllerExpandVolume"]
    assert (call.volume_id, call.capacity_range.required_bytes) == ("vol-0123", 2 * GiB)
    assert cluster.get("pv", "legacy")["spec"]["awsElasticBlockStore"] == source
    notes = annotations(cluster.get("pvc", "legacy"))
    assert notes["volume.kubernetes.io/node-expansion-not-required"] == "true"
    cluster.delete("pv", "legacy")


@pytest.mark.parametrize("unfinished", [Code.ABORTED, Code.DEADLINE_EXCEEDED])
def test_a_slow_resize_is_not_reported_as_a_failed_one(cluster, unfinished):
    answers = {"slow": unfinished, "retried": Code.OUT_OF_RANGE}

    def expand(request, _):
        if code := answers.get(request.volume_id):
            raise Refusal(code)
        return csi.ControllerExpandVolumeResponse(capacity_bytes=2 * GiB)

    proxy = cluster.proxy(FOREIGN, "node-1")
    proxy.overrides["ControllerGetCapabilities"] = with_capabilities(Rpc.EXPAND_VOLUME)
    proxy.overrides["ControllerExpandVolume"] = expand
    cluster.sidecar(
        FOREIGN, "node-1", "--retry-interval-max=500ms", register=False, role=[roles.RESIZER]
    )
    for name in answers:
        bind(cluster, name, FOREIGN, csi={"driver": FOREIGN, "volumeHandle": name})
        cluster.request(name, "2Gi")
    failed = state(cluster, "ControllerResizeInfeasible"), {"Resizing", "ControllerResizeError"}
    until(lambda: resize_status(cluster, "retried") == failed)
    answers["retried"] = unfinished

    for name in answers:
        cluster.event(name, "has not finished", unfinished.name)
        assert resize_status(cluster, name) == (
            state(cluster, "ControllerResizeInProgress"),
            {"Resizing"},
        )
    answers.clear()
    for name in ("slow", "retried"):
        cluster.grown(name, "2Gi")
        cluster.event(name, "has grown")
        cluster.delete("pv", name)
    ours = (one for one in cluster.events("slow") if one["source"]["component"] == FOREIGN)
    assert {one["type"] for one in ours} == {"Normal"}


def test_a_driver_that_expands_only_on_the_node_and_attaches_is_respected(cluster):
    proxy = cluster.proxy(FOREIGN, "node-1")
    offered = with_capabilities(Rpc.CREATE_DELETE_VOLUME, Rpc.PUBLISH_UNPUBLISH_VOLUME)
    proxy.overrides["ControllerGetCapabilities"] = offered
    for name in ("attached", "free"):
        source = {"csi": {"driver": FOREIGN, "volumeHandle": name}, "volumeMode": "Block"}
        bind(cluster, name, FOREIGN, persistentVolumeReclaimPolicy="Delete", **source)
    attachment = {
        "attacher": FOREIGN,
        "nodeName": "elsewhere",
        "source": {"persistentVolumeName": "attached"},
    }
    cluster.create(
        "attachment", "held", metadata={"finalizers": ["example.com/attacher"]}, spec=attachment
    )
    cluster.sidecar(FOREIGN, "node-1", "--leader-election", register=False)

    cluster.request("free", "2Gi")
    pending = state(cluster, "NodeResizePending"), {"Resizing", "FileSystemResizePending"}
    until(lambda: resize_status(cluster, "free") == pending)
    assert cluster.get("pv", "free")["spec"]["capacity"] == {"storage": "2Gi"}
    assert "ControllerExpandVolume" not in proxy.calls

    cluster.remove("pvc", "attached")
    until(lambda: cluster.get("pv", "attached")["status"]["phase"] == "Released")
    cluster.remove("pvc", "free")
    until(lambda: not cluster.get("pv", "free"))
    assert [call.volume_id for call in proxy.calls["DeleteVolume"]] == ["free"]
    cluster.patch("attachment", "held", metadata={"finalizers": None})
    cluster.delete("attachment", "held")
