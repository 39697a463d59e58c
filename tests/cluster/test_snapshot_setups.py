"""Snapshots on clusters that are set up otherwise: other CRDs, none, or upstream's controller."""

import dataclasses
import os
from pathlib import Path

import pytest

import moorage.sandbox
from moorage.sandbox.plan import CONTROL_PLANE
from tests.support.api import labels, name_of
from tests.support.cluster import DRIVER, NODE_LABEL, from_snapshot
from tests.support.programs import KUBECONFIG, Programs, needs_upstream
from tests.support.waiting import until

OUR_CRDS = Path(moorage.sandbox.__file__).with_name("manifests") / "snapshot-crds.yaml"
# To try upstream's own, name a directory that holds them.
NEW_CRDS = os.environ.get("MOORAGE_SNAPSHOT_CRDS", OUR_CRDS)


def snapshot_and_restore(cluster):
    cluster.claim("source")
    cluster.running(cluster.pod("source", "source", node="node-2"))
    cluster.sh("source", "echo saved > /source/note")
    content = cluster.ready(cluster.snapshot("backup", "source"))
    assert labels(content) == {
        NODE_LABEL: "node-2",
        "snapshot.storage.kubernetes.io/managed-by": "node-2",
    }
    cluster.ready(
        cluster.ready_made_snapshot("again", content["status"]["snapshotHandle"], "Retain")
    )
    cluster.claim("restore", **from_snapshot("again"))
    cluster.running(cluster.pod("reader", "restore", node="node-2"))
    assert cluster.sh("reader", "cat /restore/note") == "saved"
    cluster.remove("snapshot", "again", "backup")
    cluster.remove("content", "again", name_of(content))


@pytest.mark.long
def test_volumes_work_without_the_crds_and_snapshots_start_when_they_appear(cluster):
    kubectl = cluster.sandbox.kubectl
    kubectl("delete", f"--filename={OUR_CRDS}")
    try:
        cluster.sandbox.restart("controller")
        cluster.sandbox.restart("node-2")
        cluster.claim("meanwhile", node="node-2")
        cluster.bound("meanwhile")
    finally:
        kubectl("create", f"--filename={NEW_CRDS}")
        until(
            lambda: cluster.create(
                "snapshotclass", "moorage", driver=DRIVER, deletionPolicy="Delete"
            )
        )
    snapshot_and_restore(cluster)


@needs_upstream("snapshot-controller")
@pytest.mark.parametrize("distributed", ["true", "false"])
def test_snapshots_work_behind_upstreams_controller(cluster, distributed):
    binding = cluster.sandbox.control_plane.controller
    routing = dataclasses.replace(
        binding, argv=[word for word in binding.argv if word != "--bind-snapshots"]
    )
    binding.stop()
    routing.start()
    cluster.undo.callback(binding.restart)
    flags = (
        f"--enable-distributed-snapshotting={distributed}",
        "--feature-gates=CSIVolumeGroupSnapshot=false",
    )
    Programs(cluster).upstream(
        CONTROL_PLANE, "snapshot-controller", f"--kubeconfig={KUBECONFIG}", *flags
    )
    snapshot_and_restore(cluster)
