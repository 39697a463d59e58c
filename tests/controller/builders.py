"""Objects for placement's tests, and a planner that has them in its caches."""

import asyncio

from moorage.api import names
from moorage.controller.caches import Caches
from moorage.controller.placement.claim_group import build_group
from moorage.controller.placement.planner import Planner
from moorage.kube.core import Node, Pod
from moorage.kube.node_storage import NodeStorage
from moorage.kube.storage import NO_PROVISIONER, Claim, PersistentVolume, StorageClass
from moorage.util.quantity import MiB
from tests.support.objects import make

FREE = {"small": 600 * MiB, "exact": 800 * MiB, "large": 2000 * MiB}
POPULATED = {"dataSourceRef": {"apiGroup": "example.com", "kind": "Archive", "name": "it"}}


class Listing:
    """An API that can only list what it was given."""

    def __init__(self, objects):
        self._objects = objects

    async def list(self, kind, selector):
        return [one for one in self._objects if isinstance(one, kind)], "1"


def storage_class(name, provisioner, mode="WaitForFirstConsumer", **fields):
    return make(StorageClass, name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def claim(name, class_name="own", metadata=(), **spec):
    spec |= {"storageClassName": class_name, "resources": {"requests": {"storage": "400Mi"}}}
    return make(Claim, name, metadata, spec={"accessModes": ["ReadWriteOnce"], **spec})


def volume(node, class_name="local", phase="Available", metadata=(), **spec):
    term = {"matchExpressions": [{"key": "name", "operator": "In", "values": [node]}]}
    usual = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "400Mi"}}
    spec |= {"storageClassName": class_name}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return make(PersistentVolume, node, metadata, spec=usual | spec, status={"phase": phase})


def pod_spec(objects):
    used = [one.name for one in objects if isinstance(one, Claim) and not one.prime_for]
    return {"volumes": [{"name": n, "persistentVolumeClaim": {"claimName": n}} for n in used]}


def report(node, free, healthy=True, volumes=(), **status):
    pool = dict.fromkeys(("totalBytes", "freeBytes", "maxVolumeBytes"), free)
    pool |= {"name": "default", "type": "file", "healthy": healthy, "volumes": volumes}
    return make(NodeStorage, node, status={"pools": [pool], **status})


async def fill(caches):
    for informer in caches.informers:
        await informer.fill()


def plan(*objects, spec=(), status=(), free=FREE):
    """A planner, and the group of a pod that has all of these claims but the prime ones."""
    pod = make(Pod, spec=pod_spec(objects) | dict(spec), status=dict(status))
    zone = [{"matchLabelExpressions": [{"key": "name", "values": ["exact"]}]}]
    known = [pod, *objects, storage_class("own", names.DRIVER)]
    known += [storage_class("local", NO_PROVISIONER)]
    known += [storage_class("zonal", "other.example.com", allowedTopologies=zone)]
    known += [storage_class("prompt", names.DRIVER, "Immediate")]
    for node, size in free.items():
        known += [
            make(Node, node, {"labels": {"name": node}}, status={"allocatable": {"cpu": "1"}})
        ]
        known += [report(node, size)]
    caches = Caches(Listing(known))
    asyncio.run(fill(caches))
    return Planner(caches), build_group(caches, pod, pod.claim_keys())
