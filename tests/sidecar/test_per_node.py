"""`moorage sidecar --node-deployment`, beside a driver that isn't known to it."""

from moorage.sandbox.images import PAUSE
from tests.sidecar import roles
from tests.sidecar.proxy import Refusal
from tests.sidecar.story import provision_snapshot_resize
from tests.support.api import labels, name_of
from tests.support.cluster import NODE_LABEL, node_of
from tests.support.driver import Code
from tests.support.waiting import until

FOREIGN = "local.example.com"
PREFIX = "csi.storage.k8s.io/"
OWNERLESS = ("--enable-capacity", "--capacity-ownerref-level=-1")


def test_it_provisions_snapshots_resizes_and_deletes_on_the_right_node(cluster):
    cluster.install(FOREIGN, storageCapacity=True)
    proxies = {node: cluster.proxy(FOREIGN, node) for node in cluster.nodes}
    flags = (
        "--node-deployment",
        *OWNERLESS,
        "--extra-create-metadata",
        "--http-endpoint=127.0.0.1:9090",
    )
    for node in cluster.nodes:
        cluster.sidecar(FOREIGN, node, *flags, role=[*roles.CURRENT, roles.SECRETS])
    cluster.bind_snapshots(FOREIGN)
    for name in ("for-data", "for-restore", "common"):
        cluster.create("secret", name, stringData={"password": name})
    parameters = {
        f"{PREFIX}fstype": "xfs",
        f"{PREFIX}provisioner-secret-name": "for-${pvc.name}",
        f"{PREFIX}provisioner-secret-namespace": "${pvc.namespace}",
        f"{PREFIX}secret-name": "common",
        f"{PREFIX}secret-namespace": cluster.namespace,
    }
    storage_class = cluster.storage_class(
        parameters, provisioner=FOREIGN, allowVolumeExpansion=True
    )

    volume, content = provision_snapshot_resize(cluster, storage_class, "node-2")

    assert labels(content) == {"snapshot.storage.kubernetes.io/managed-by": "node-2"}
    assert not {"CreateVolume", "CreateSnapshot", "ControllerExpandVolume"} & set(
        proxies["node-1"].calls
    )
    calls = proxies["node-2"].calls
    created, expanded = calls["CreateVolume"][0], calls["ControllerExpandVolume"][0]
    assert dict(created.parameters) == {
        f"{PREFIX}pvc/name": "data",
        f"{PREFIX}pvc/namespace": cluster.namespace,
        f"{PREFIX}pv/name": volume,
    }
    assert (created.secrets["password"], expanded.secrets["password"]) == ("for-data", "common")
    assert expanded.volume_capability.mount.fs_type == "xfs"
    assert cluster.get("pv", volume)["spec"]["csi"]["nodeStageSecretRef"]["name"] == "common"

    def capacities():
        return {
            one["nodeTopology"]["matchLabels"][NODE_LABEL]: one["capacity"]
            for one in cluster.list("capacity")
        }

    until(lambda: capacities() == {"node-1": "1Gi", "node-2": "104Mi"})
    metrics = cluster.sandbox.exec(
        "node-2", "busybox", "wget", "-qO-", "http://127.0.0.1:9090/metrics"
    )
    method = "/csi.v1.Controller/CreateVolume"
    series = f'driver_name="{FOREIGN}",grpc_status_code="OK",method_name="{method}"'
    assert f"csi_sidecar_operations_seconds_count{{{series}}} 2.0" in metrics

    cluster.remove("pod", "app")
    cluster.remove("pvc", "data")
    assert until(lambda: calls["DeleteVolume"])[0].secrets["password"] == "for-data"


def test_immediate_claims_go_to_a_node_with_room_and_errors_are_classed_as_upstreams(cluster):
    cluster.install(FOREIGN)
    proxy = cluster.proxy(FOREIGN, "node-1")
    cluster.proxy(FOREIGN, "node-2")
    for node in cluster.nodes:
        delays = ("--node-deployment-base-delay=100ms", "--node-deployment-max-delay=1s")
        cluster.sidecar(FOREIGN, node, "--node-deployment", *delays)
    delayed = cluster.storage_class(provisioner=FOREIGN)
    immediate = cluster.storage_class(provisioner=FOREIGN, volumeBindingMode="Immediate")

    cluster.claim("filler", "900Mi", delayed, node="node-1")
    cluster.bound("filler")
    cluster.claim("anywhere", "500Mi", immediate)
    assert node_of(cluster.bound("anywhere")) == "node-2"

    cluster.claim("too-large", "500Mi", delayed, node="node-1")
    until(
        lambda: cluster.selected_node("too-large") is None, what="RESOURCE_EXHAUSTED to reschedule"
    )
    cluster.claim(
        "wrong",
        storage_class=cluster.storage_class({"pol": "x"}, provisioner=FOREIGN),
        node="node-1",
    )
    cluster.event("wrong", "Did you mean pool?")
    assert cluster.selected_node("wrong") == "node-1"

    def times_out_after_working(request, forward):
        forward()
        raise Refusal(Code.DEADLINE_EXCEEDED)

    before = cluster.on_disk()
    proxy.overrides["CreateVolume"] = times_out_after_working
    cluster.claim("abandoned", storage_class=delayed, node="node-1")
    cluster.event("abandoned", "DEADLINE_EXCEEDED")
    cluster.remove("pvc", "abandoned")
    assert cluster.on_disk() != before
    del proxy.overrides["CreateVolume"]
    until(lambda: cluster.on_disk() == before, what="the possibly running call to be seen through")
    assert [call.parameters.get("pol") for call in proxy.calls["CreateVolume"]].count("x") == 1


def test_capacity_objects_gain_an_owner_and_keep_it(cluster):
    cluster.install(FOREIGN)
    cluster.proxy(FOREIGN, "node-1")
    cluster.storage_class(provisioner=FOREIGN)
    immediate = cluster.storage_class(provisioner=FOREIGN, volumeBindingMode="Immediate")
    set_spec = {
        "selector": {"matchLabels": {"app": "agent"}},
        "template": {
            "metadata": {"labels": {"app": "agent"}},
            "spec": {"containers": [{"name": "main", "image": PAUSE}]},
        },
    }
    owner = cluster.create("daemonset", "agent", spec=set_spec)
    pod = name_of(until(lambda: cluster.list("pod"))[0])

    def publish(*flags, until_that):
        sidecar = cluster.sidecar(
            FOREIGN, "node-1", "--node-deployment", *flags, register=False, POD_NAME=pod
        )
        until(lambda: until_that(cluster.list("capacity")))
        sidecar.stop()
        return cluster.list("capacity")

    (first,) = publish(*OWNERLESS, until_that=len)
    (owned,) = publish(
        "--enable-capacity", until_that=lambda found: "ownerReferences" in found[0]["metadata"]
    )
    assert name_of(owned) == name_of(first)
    assert [one["uid"] for one in owned["metadata"]["ownerReferences"]] == [
        owner["metadata"]["uid"]
    ]
    both = publish(
        *OWNERLESS, "--capacity-for-immediate-binding", until_that=lambda found: len(found) == 2
    )
    assert [one for one in both if one["storageClassName"] != immediate] == [owned]
    cluster.delete("daemonset", "agent")
