"""What cluster-autoscaler needs of Moorage.

It asks kube-scheduler's own plugins whether a pod fits a template node. Here the real scheduler is
asked the same, about a Node that is labelled as a template is.
"""

import yaml

from moorage.util.quantity import MiB
from tests.support.admin import ROOT
from tests.support.api import labels
from tests.support.cluster import SELECTED_NODE
from tests.support.waiting import until

TEMPLATE_LABEL = "cluster-autoscaler.kubernetes.io/template-node"


def test_a_pod_that_lacks_only_storage_fits_a_template_node_once_that_has_capacity(cluster):
    for node in cluster.nodes:
        cluster.leave_free(node, 100 * MiB)
    cluster.claim("data", "400Mi", "moorage")
    cluster.pod("app", "data", tolerations=[{"operator": "Exists"}])

    # A burst can have the scheduler choose a full node twice, which parks the pod.
    choice = {"annotations": {SELECTED_NODE: "node-1"}}
    cluster.patch("pvc", "data", metadata=choice)
    until(lambda: cluster.selected_node("data") is None)
    cluster.patch("pvc", "data", metadata=choice)
    until(lambda: cluster.selected_node("data") == "")
    until(lambda: cluster.selected_node("data") is None)

    # A template keeps the labels of the node that it was copied from, but for the hostname.
    copied = labels(cluster.get("node", "node-1")) | {"kubernetes.io/hostname": "template"}
    metadata = {"labels": copied | {TEMPLATE_LABEL: "true"}}
    cluster.create("node", "template", metadata=metadata, status={"allocatable": {"pods": "10"}})
    try:
        full = "4 node(s) did not have enough free storage"
        until(lambda: full in str(cluster.get("pod", "app")["status"]))
        example = yaml.safe_load((ROOT / "examples/autoscaler-capacity.yaml").read_text())
        fields = {key: example[key] for key in ("storageClassName", "nodeTopology", "capacity")}
        cluster.create("capacity", "new-nodes", **fields)
        cluster.event("data", "template can't take the volumes")  # so the scheduler chose it
    finally:
        cluster.delete("capacity", "new-nodes")
        cluster.remove("node", "template")
    cluster.delete("pvc", "filler-node-2")
    assert cluster.running("app") == "node-2"
