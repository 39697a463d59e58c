"""An encrypted class's Secret, from the class to kubelet. The guest's tests open the volumes."""

import copy
from pathlib import Path

import pytest

from moorage.util.quantity import MiB
from tests.support import writers
from tests.support.api import Api, labels, name_of
from tests.support.cluster import from_claim
from tests.support.waiting import until

SECRET = "csi.storage.k8s.io/node-stage-secret-"
PARAMETERS = {
    "encrypted": "true",
    f"{SECRET}name": "${pvc.name}-key",
    f"{SECRET}namespace": "${pvc.namespace}",
}


def secret_of(volume):
    csi = volume["spec"]["csi"]
    assert csi["nodeStageSecretRef"] == csi["nodePublishSecretRef"]
    return csi["nodeStageSecretRef"]


def test_a_pv_names_only_its_classs_secret_and_keeps_it(cluster, admin):
    encrypted = cluster.storage_class(PARAMETERS, reclaimPolicy="Retain")
    cluster.claim("data", storage_class=encrypted, node="node-1")
    volume, wanted = cluster.bound("data"), {"name": "data-key", "namespace": cluster.namespace}
    assert (secret_of(volume), volume["spec"]["capacity"]["storage"]) == (wanted, "32Mi")
    pool = cluster.current_pool("node-1")
    assert pool["totalBytes"] - pool["freeBytes"] == 48 * MiB

    agent = Api(cluster.sandbox.account_kubeconfig("moorage-node", "node-1"))
    cluster.undo.callback(agent.http.close)
    agent.http.params = {"dryRun": "All"}

    def create(secret=(), marks=None, **changes):
        spec = copy.deepcopy(volume["spec"])
        spec["claimRef"]["uid"] = "another"
        spec["csi"]["volumeHandle"] = "v1:default:pvc-another"
        spec["csi"]["nodePublishSecretRef"].update(secret)
        metadata = {"labels": marks or labels(volume)}
        agent.create("pv", "pvc-another", metadata=metadata, spec=spec | changes)

    create()
    for wrong in ({"name": "other"}, {"namespace": "kube-system"}):
        with pytest.raises(AssertionError, match="only the Secret that its class resolves to"):
            create(wrong)
    with pytest.raises(AssertionError, match="only the Secret that its class resolves to"):
        create(storageClassName="ext4")
    with pytest.raises(AssertionError, match="may name no Secret"):
        create(marks={"moorage.dev/node": "node-1"})

    cluster.claim("plain", **from_claim("data"))
    cluster.claim("nameless", storage_class=cluster.storage_class({"encrypted": "true"}))
    for claim in ("plain", "nameless"):
        cluster.pod(claim, claim)
    cluster.event("plain", "source is encrypted")
    cluster.event("nameless", "is encrypted, so it needs the parameters", f"{SECRET}name")
    cluster.remove("pod", "plain", "nameless")
    cluster.remove("pvc", "plain", "nameless")

    assert writers.ended(cluster, writers.move(cluster, "data", node="node-2"))["phase"] == "Done"
    assert secret_of(cluster.bound("data")) == wanted
    cluster.remove("pvc", "data")
    cluster.remove("pv", name_of(volume))
    until(lambda: cluster.pool("node-2")["orphans"])
    until(lambda: not cluster.pool("node-1")["volumes"])  # or `recover` sees the old copy too
    other = cluster.storage_class(PARAMETERS | {f"{SECRET}name": "shared"})
    assert "name different Secrets" in admin.fails("recover")
    cluster.delete("class", other)
    admin("recover")
    assert secret_of(until(lambda: cluster.list("pv"))[0]) == wanted
    cluster.claim("data", storage_class=encrypted)
    assert name_of(cluster.bound("data")) == name_of(volume)


def test_kubelet_delivers_the_passphrase_and_a_missing_one_gets_an_event(cluster):
    cluster.claim("data", storage_class=cluster.storage_class(PARAMETERS))
    cluster.pod("app", "data")
    cluster.event("app", 'secrets "data-key" not found')
    cluster.create("secret", "data-key", stringData={"user": "a", "password": "b"})
    cluster.event("app", "needs the key passphrase")
    cluster.patch("secret", "data-key", stringData={"passphrase": "never shown"})
    if "device-mapper" in Path("/proc/misc").read_text():
        cluster.running("app")
    else:
        cluster.event("app", "needs device-mapper")
    logs = (cluster.agent(node).log.read_text() for node in cluster.nodes)
    assert "never shown" not in f"{cluster.list('event')}{''.join(logs)}"
