"""The chart's admission policies, tried with the tokens that the daemons really hold."""

import copy
import json

import pytest

from moorage.api import names
from tests.support import writers
from tests.support.api import Api, annotations, labels, name_of
from tests.support.cluster import DRIVER, IMAGE, NODE_LABEL, SELECTED_NODE
from tests.support.waiting import until

ADMISSION = "moorage.dev/admission"


def refused(words):
    return pytest.raises(AssertionError, match=f"ValidatingAdmissionPolicy.*{words}")


def acting_as(cluster, *account):
    api = Api(cluster.sandbox.account_kubeconfig(*account), cluster.namespace)
    cluster.undo.callback(api.http.close)
    return api


def with_new_token(cluster, *flags):
    token = cluster.sandbox.kubectl("create", "token", "moorage-node", "-n", "moorage", *flags)
    api = acting_as(cluster, "moorage-node", "node-1")
    api.http.auth = None
    api.http.headers["Authorization"] = f"Bearer {token.strip()}"
    return api


@pytest.fixture
def agent(cluster):
    """node-1's."""
    return acting_as(cluster, "moorage-node", "node-1")


@pytest.fixture
def tenant(cluster):
    """May do anything to the claims of its namespace."""
    role = ("create", "role", "tenant", "--verb=*", "--resource=pvc,pvc/status")
    binding = ("create", "rolebinding", "tenant", "--role=tenant", "--user=tenant")
    for command in (role, binding):
        cluster.sandbox.kubectl(*command, "-n", cluster.namespace)
    api = Api(cluster.sandbox.kubeconfig, cluster.namespace)
    api.http.headers["Impersonate-User"] = "tenant"
    until(lambda: api.list("pvc") is not None)
    cluster.undo.callback(api.http.close)
    return api


def test_an_agent_can_write_nothing_of_another_node(cluster, agent):
    cluster.claim("theirs", node="node-2")
    volume = name_of(cluster.bound("theirs"))
    content = name_of(cluster.ready(cluster.snapshot("theirs", "theirs")))
    capacity = name_of(cluster.capacities()["node-2"])
    take_over = {"labels": {NODE_LABEL: "node-1"}}

    with refused("its own node's PVs"):
        agent.patch("pv", volume, spec={"capacity": {"storage": "1Gi"}})
    with refused("its own node's PVs"):
        agent.patch("pv", volume, metadata=take_over)
    with refused("its own node's PVs"):
        agent.delete("pv", volume)
    with refused("its own node's capacity"):
        agent.patch("capacity", capacity, "moorage", capacity="0")
    with refused("its own node's capacity"):
        agent.delete("capacity", capacity, "moorage")
    with refused("its own node's capacity"):
        agent.create("capacity", "everywhere", "moorage", storageClassName="ext4", nodeTopology={})
    with refused("its own node's NodeStorage"):
        agent.patch("nodestorage", "node-2", status={"pools": []})
    with refused("its own node's NodeStorage"):
        agent.create("nodestorage", "node-9")
    for lease in ("moorage-node-node-2", "moorage-controller"):
        with refused("its own Lease"):
            agent.patch("lease", lease, "moorage", metadata=take_over)
    with refused("its own Lease"):
        agent.create("lease", "moorage-node-node-9", "moorage", metadata=take_over)
    with refused("its own node's claims"):
        agent.patch("pvc", "theirs", metadata={"annotations": {SELECTED_NODE: None}})
    with refused("its own node's claims"):
        agent.patch("pvc", "theirs/status", status={"capacity": {"storage": "1Gi"}})
    with refused("its own node's snapshot contents"):
        agent.patch("content", content, metadata=take_over)
    with refused("its own node's snapshot contents"):
        agent.patch("content", f"{content}/status", status={"readyToUse": False})


def test_an_agent_can_make_only_moorage_volumes_for_a_claim_on_its_own_node(cluster, agent):
    cluster.claim("mine", node="node-1")
    real = cluster.bound("mine")
    content = name_of(cluster.ready(cluster.snapshot("mine", "mine")))
    agent.http.params = {"dryRun": "All"}

    def create(**changes):
        spec = copy.deepcopy(real["spec"])
        spec["claimRef"]["uid"] = "another"
        spec["csi"]["volumeHandle"] = "v1:default:pvc-another"
        agent.create("pv", "pvc-another", metadata={"labels": labels(real)}, spec=spec | changes)

    create()
    with refused("only PVs of csi.moorage.dev"):
        create(csi=None, hostPath={"path": "/srv"})
    with refused("only PVs of csi.moorage.dev"):
        create(csi={"driver": "other.example", "volumeHandle": "x"})
    with refused("no Secret"):
        secret = {"namespace": cluster.namespace, "name": "password"}
        create(
            csi={"driver": DRIVER, "volumeHandle": ":pvc-another", "nodePublishSecretRef": secret}
        )
    with refused("tied to its own node"):
        create(nodeAffinity=None)
    with refused("tied to its own node"):
        create(
            nodeAffinity=json.loads(json.dumps(real["spec"]["nodeAffinity"]).replace("-1", "-2"))
        )
    with refused("for one claim"):
        create(claimRef=None)
    with refused("named after that claim"):
        create(csi=real["spec"]["csi"])

    agent.patch("pv", name_of(real), spec={"capacity": {"storage": "1Gi"}})
    with refused("only the capacity"):
        agent.patch("pv", name_of(real), spec={"claimRef": None})
    with refused("its own node's PVs"):
        agent.patch("pv", name_of(real), metadata={"labels": {NODE_LABEL: "node-2"}})
    with refused("only give a claim back"):
        agent.patch("pvc", "mine", spec={"resources": {"requests": {"storage": "1Gi"}}})
    with refused("only give a claim back"):
        agent.patch("pvc", "mine/status", metadata={"annotations": {SELECTED_NODE: "node-2"}})
    with refused("content's spec"):
        agent.patch("content", content, spec={"deletionPolicy": "Retain"})
    with refused("only the snapshot that the content asks for"):
        agent.patch("content", f"{content}/status", status={"snapshotHandle": "v1:default:other"})
    controller = acting_as(cluster, "moorage-controller")
    with refused("may not change the spec"):
        controller.patch("pv", name_of(real), spec={"claimRef": None})


def test_a_token_that_names_no_node_can_write_nothing(cluster):
    with refused("its own node's NodeStorage"):
        with_new_token(cluster).patch("nodestorage", "node-1", status={"message": "hello"})


def test_a_node_whose_label_is_shortened_can_write_its_own_objects_only(cluster):
    node = "long." * 40 + "example"
    cluster.create("node", node, spec={"unschedulable": True})
    cluster.undo.callback(cluster.delete, "node", node)
    pod = {"nodeName": node, "serviceAccountName": "moorage-node"}
    cluster.create(
        "pod", "long", "moorage", spec=pod | {"containers": [{"name": "main", "image": IMAGE}]}
    )
    cluster.undo.callback(cluster.delete, "pod", "long", "moorage", gracePeriodSeconds=0)
    agent = with_new_token(cluster, "--bound-object-kind=Pod", "--bound-object-name=long")
    agent.http.params = {"dryRun": "All"}

    def publish(name):
        topology = {"matchLabels": {NODE_LABEL: names.node_label(name)}}
        agent.create("capacity", "new", "moorage", storageClassName="ext4", nodeTopology=topology)

    publish(node)
    for other in (node[:46], f"another.{node}"):
        with refused("its own node's capacity"):
            publish(other)


def test_only_the_controller_can_admit_a_claim(cluster, agent, tenant):
    uid = cluster.claim("wanted")["metadata"]["uid"]
    need = {"pool": "default", "size": 1, "filesystem": "ext4"}
    forged = json.dumps({"format": 1, "uid": uid, "node": "node-1", "need": need})
    respelled = forged.replace(uid, f"\\u{ord(uid[0]):04x}{uid[1:]}")

    for value in (forged, respelled):
        for target in ("wanted", "wanted/status"):
            with refused("Only Moorage's controller"):
                tenant.patch("pvc", target, metadata={"annotations": {ADMISSION: value}})
    with refused(""):
        agent.patch("pvc", "wanted", metadata={"annotations": {ADMISSION: forged}})


def test_copying_another_claims_marks_gives_a_tenant_nothing(cluster, tenant):
    cluster.claim("victim", node="node-1")
    volume = cluster.bound("victim")
    victim = cluster.get("pvc", "victim")
    marks = {"labels": labels(victim), "annotations": {ADMISSION: annotations(victim)[ADMISSION]}}
    spec = victim["spec"] | {"volumeName": None}

    tenant.create("pvc", "copy", metadata=marks, spec=spec)
    until(lambda: NODE_LABEL not in labels(cluster.get("pvc", "copy")))
    assert cluster.current_pool("node-1")["volumes"] == [name_of(volume)]

    tenant.patch("pvc", "copy", metadata={"annotations": {SELECTED_NODE: "node-1"}})
    own = cluster.bound("copy")
    assert own["spec"]["csi"]["volumeHandle"] != volume["spec"]["csi"]["volumeHandle"]


def test_the_controller_cannot_order_a_rollback(cluster):
    cluster.claim("data", node="node-1")
    volume, controller = name_of(cluster.bound("data")), acting_as(cluster, "moorage-controller")
    controller.patch("pv", volume, metadata={"annotations": {"any": "other"}})
    with refused("may not order a rollback"):
        controller.patch("pv", volume, metadata={"annotations": {"moorage.dev/rollback": "{}"}})


def test_a_move_gives_each_party_only_its_own_part(cluster, agent, tenant):
    controller = acting_as(cluster, "moorage-controller")
    cluster.claim("data", node="node-1")
    volume = cluster.bound("data")
    cluster.current_pool("node-1")
    with pytest.raises(AssertionError, match="forbidden"):
        writers.move(tenant, "data")
    grant = "create", "rolebinding", "mover", "--clusterrole=moorage-mover", "--user=tenant"
    cluster.sandbox.kubectl(*grant, "-n", cluster.namespace)
    with cluster.stopped(cluster.agent("node-2")):
        made = until(lambda: writers.move(tenant, "data", node="node-2", name="mine"))
        writers.reaching(cluster, made, "Sending")
        with pytest.raises(AssertionError, match="forbidden"):
            tenant.patch("move", "mine/status", status={"target": "node-3"})
        with refused("Only Moorage can write"):
            cluster.patch("move", "mine/status", status={"target": "node-3"})
        for change in ({"target": "node-3"}, {"targetReport": {"state": "Used"}}):
            with refused("only its own report"):
                agent.patch("move", "mine/status", status=change)
        cluster.remove("move", "mine")
    for key in ("moorage.dev/standby-order", "moorage.dev/failovers"):
        with refused("may not order a standby"):
            agent.patch("pv", name_of(volume), metadata={"annotations": {key: "off"}})

    spec = {key: volume["spec"][key] for key in ("accessModes", "capacity", "claimRef", "csi")}
    foreign = {key: spec[key] for key in spec if key != "csi"} | {"hostPath": {"path": "/"}}
    secret = {"nodeStageSecretRef": {"name": "any", "namespace": "default"}}
    with refused("only PVs of csi.moorage.dev"):
        controller.create("pv", "made", spec=foreign)
    with refused("may name no Secret"):
        controller.create("pv", "made", spec=spec | {"csi": spec["csi"] | secret})
    with refused("unfence"):
        controller.create(
            "pv", "made", metadata={"annotations": {"moorage.dev/unfence": "x"}}, spec=spec
        )
    cluster.pod("victim", nodeSelector={"no": "such"})
    for change in ({"labels": {"a": "b"}}, {"finalizers": ["a.b/c"]}):
        with refused("only its own finalizer"):
            controller.patch("pod", "victim", metadata=change)
