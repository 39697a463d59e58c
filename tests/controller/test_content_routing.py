"""How the node of a snapshot content is found, for Moorage and for another driver."""

from moorage.api import names
from moorage.controller.snapshots.content_routing import MoorageContentRouter
from moorage.kube.snapshots import MANAGED_BY, Content
from moorage.kube.storage import PersistentVolume
from moorage.sidecar.snapshot_controller import ForeignContentRouter
from tests.controller.builders import plan, volume
from tests.support.objects import make


def router(kind, *objects):
    return kind(None, plan(*objects)[0].caches)


def content(name, handle, node):
    spec = {"driver": "other", "deletionPolicy": "Retain", "source": {}, "volumeSnapshotRef": {}}
    metadata = {"labels": {MANAGED_BY: node}}
    return make(Content, name, metadata, spec=spec, status={"snapshotHandle": handle})


def test_moorage_goes_by_a_volumes_label_and_another_driver_by_its_affinity():
    own, foreign = router(MoorageContentRouter), router(ForeignContentRouter)
    labelled = volume("small", metadata={"labels": {names.NODE_LABEL: "large"}})
    assert own.labels_for_volume(labelled) == {names.NODE_LABEL: "large", MANAGED_BY: "large"}
    assert own.labels_for_volume(volume("small")) == {}
    assert foreign.labels_for_volume(labelled) == {MANAGED_BY: "small"}
    assert foreign.labels_for_volume(make(PersistentVolume, spec={})) == {}


def test_another_drivers_snapshot_is_found_only_if_its_contents_agree_on_the_node():
    taken = [("one", "small"), ("two", "small"), ("two", "large"), ("", "exact")]
    foreign = router(ForeignContentRouter, *(content(f"c{n}", *t) for n, t in enumerate(taken)))
    found = [foreign.labels_for_snapshot(handle) for handle in ("one", "two", "three", "")]
    assert found == [{MANAGED_BY: "small"}, {}, {}, {}]
