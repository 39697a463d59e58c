"""The writes that depend on the sidecar's roles. Every other test here runs under the current."""

from moorage.csi.capabilities import Capability
from moorage.kube.source_protection import CLONE_FINALIZER, RESTORE_FINALIZER
from tests.sidecar import roles
from tests.sidecar.proxy import Refusal, with_capabilities
from tests.support.api import annotations, finalizers, name_of
from tests.support.cluster import from_claim, from_snapshot
from tests.support.driver import Code
from tests.support.waiting import until

FOREIGN = "roles.example.com"
PER_NODE = ("--node-deployment", "--node-deployment-base-delay=10ms", "--retry-interval-max=500ms")


def start(cluster, role):
    """The driver's proxy, its sidecar and an Immediate class, whose claims the sidecar selects."""
    cluster.install(FOREIGN)
    proxy = cluster.proxy(FOREIGN, "node-1")
    sidecar = cluster.sidecar(FOREIGN, "node-1", *PER_NODE, role=role)
    cluster.bind_snapshots(FOREIGN)
    return proxy, sidecar, cluster.storage_class(provisioner=FOREIGN, volumeBindingMode="Immediate")


def test_an_update_selects_a_node_and_protects_sources_and_drops_no_field(cluster):
    proxy, _, immediate = start(cluster, roles.CURRENT)
    owner = cluster.create("configmap", "owner")
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner"}
    reference |= {"uid": owner["metadata"]["uid"], "blockOwnerDeletion": True}
    # Too many and too long for the cache, and two fields that no struct has.
    notes = {f"example.com/{number}": "é" * 1000 for number in range(100)}
    metadata = {"annotations": notes, "ownerReferences": [reference], "generateName": "data-"}
    cluster.claim("data", storage_class=immediate, metadata=metadata)
    cluster.bound("data")
    cluster.ready(cluster.snapshot("backup", "data", cluster.namespace))
    cluster.patch("snapshot", "backup", metadata=metadata)
    sources = {("pvc", "data"): CLONE_FINALIZER, ("snapshot", "backup"): RESTORE_FINALIZER}
    specs = {source: cluster.get(*source)["spec"] for source in sources}

    def protected():
        return [name in finalizers(cluster.get(*source)) for source, name in sources.items()]

    def unavailable(request, forward):
        raise Refusal(Code.UNAVAILABLE)

    proxy.overrides["CreateVolume"] = unavailable
    cluster.claim("clone", storage_class=immediate, **from_claim("data"))
    cluster.claim("restore", storage_class=immediate, **from_snapshot("backup"))
    until(lambda: all(protected()))
    del proxy.overrides["CreateVolume"]
    cluster.bound("clone")
    cluster.bound("restore")
    until(lambda: not any(protected()))

    for source, spec in specs.items():
        found = cluster.get(*source)
        assert found["spec"] == spec
        assert notes.items() <= annotations(found).items()
        assert found["metadata"]["ownerReferences"] == [reference]
        assert found["metadata"]["generateName"] == "data-"
        assert "python-httpx" in str(found["metadata"]["managedFields"])


def test_under_older_roles_it_sets_no_finalizer_that_it_could_not_remove(cluster):
    _, sidecar, immediate = start(cluster, [roles.PROVISIONER_V4, roles.SNAPSHOTTER])
    cluster.claim("data", storage_class=immediate)
    cluster.bound("data")
    cluster.ready(cluster.snapshot("backup", "data", cluster.namespace))
    cluster.claim("restore", storage_class=immediate, **from_snapshot("backup"))
    volume = cluster.bound("restore")

    assert not any("provisioner" in name for name in finalizers(volume))
    cluster.remove("pvc", "restore")
    until(lambda: not cluster.get("pv", name_of(volume)))
    log = sidecar.log.read_text()
    assert log.count("may not patch persistentvolumes") == 1
    assert log.count("may not watch volumesnapshots") == 1


def test_roles_that_allow_only_patch_as_the_charts_do_still_work(cluster):
    role = [
        {resource: verbs.replace("update", "patch") for resource, verbs in one.items()}
        for one in roles.CURRENT
    ]
    _, sidecar, immediate = start(cluster, role)
    cluster.sidecars.remove(sidecar)
    for name in ("first", "second"):
        cluster.claim(name, storage_class=immediate)
        cluster.bound(name)
    (refused,) = [line for line in sidecar.log.read_text().splitlines() if "forbidden" in line]
    assert "Using patch from now on" in refused


def test_a_driver_that_only_takes_snapshots_needs_only_the_snapshotters_role(cluster):
    proxy = cluster.proxy(FOREIGN, "node-1")
    only = with_capabilities(Capability.CREATE_DELETE_SNAPSHOT)
    proxy.overrides["ControllerGetCapabilities"] = only
    proxy.overrides["NodeGetCapabilities"] = lambda _, forward: type(forward())()
    flags = ("--leader-election", "--leader-election-retry-period=100ms")
    cluster.sidecar(FOREIGN, "node-1", *flags, register=False, role=[roles.SNAPSHOTTER])
    (lease,) = until(lambda: cluster.list("lease"))
    until(lambda: cluster.get("lease", name_of(lease))["spec"] != lease["spec"], what="a renewal")

    source = {"snapshotHandle": "theirs"}
    spec = {"driver": FOREIGN, "deletionPolicy": "Retain", "source": source}
    owner = {"namespace": cluster.namespace, "name": "theirs"}
    cluster.create("content", "theirs", spec=spec | {"volumeSnapshotRef": owner})
    until(lambda: cluster.get("content", "theirs").get("status", {}).get("readyToUse"))
    cluster.remove("content", "theirs")
