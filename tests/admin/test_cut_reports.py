"""Nothing is judged missing because a node's report leaves orphans out."""

import asyncio

import pytest

from moorage.admin import forget, orphans, volume_locations
from moorage.admin.cluster_state import ClusterState
from moorage.api import names
from moorage.kube.core import Node
from moorage.kube.node_storage import NodeStorage
from moorage.kube.storage import PersistentVolume
from moorage.util.errors import NotFound, WrongState
from tests.controller.builders import Listing
from tests.support.objects import make


def cluster_with(storage_id):
    """A PV of the node `gone`, and a volume of its name on the node `new`, which isn't listed."""
    csi = {"driver": names.DRIVER, "volumeHandle": "v1:default:data"}
    csi["volumeAttributes"] = {"storageId": storage_id}
    pool = dict.fromkeys(("totalBytes", "freeBytes", "maxVolumeBytes"), 0)
    pool |= {"name": "default", "type": "file", "healthy": True, "omitted": {"orphans": 1}}
    pool |= {"volumes": ["data"], "storageIds": ["disk"]}
    objects = [
        make(PersistentVolume, "data", {"labels": {names.NODE_LABEL: "gone"}}, spec={"csi": csi}),
        make(Node, "new"),
        make(NodeStorage, "new", status={"pools": [pool]}),
    ]
    return asyncio.run(ClusterState.read(Listing(objects)))


@pytest.mark.parametrize("storage_id", ["disk", ""])
def test_a_node_is_not_forgotten_while_another_has_its_volumes_unlisted(storage_id):
    with pytest.raises(WrongState, match="new now has the data"):
        forget.forget_node(cluster_with(storage_id), "gone")


def test_an_unlisted_volume_on_other_storage_is_not_taken_for_a_moved_one():
    cluster = cluster_with("another disk")
    assert volume_locations.moved(cluster) == []
    with pytest.raises(NotFound, match="too many orphans on new"):
        orphans.pick(cluster, "data", "")
