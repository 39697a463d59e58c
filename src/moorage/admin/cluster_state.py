"""The cluster's objects, listed once into the same caches that the controller keeps."""

import asyncio
from typing import NamedTuple, Self

import msgspec

from moorage.api import names
from moorage.api.names import name_in, pool_in
from moorage.controller.caches import Caches
from moorage.kube.client import ApiError, Kube, Selector
from moorage.kube.core import Lease, Pod
from moorage.kube.informer import Index, Informer
from moorage.kube.node_storage import PoolReport
from moorage.kube.objects import Key, Reference
from moorage.kube.snapshots import Content, Snapshot
from moorage.kube.storage import Claim, PersistentVolume, StorageClass
from moorage.kube.timestamps import age
from moorage.util.errors import Unavailable

# Several times a Lease's duration, because this machine's clock is not its holder's.
_LEASE_EXPIRY_SECONDS = 60

# An object whose handle names data in a pool.
StorageObject = PersistentVolume | Content


class Row(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    """One item of a command's output. Scripts read its fields through `-o json`."""


class Location(NamedTuple):
    """The node and the pool of a volume or a snapshot."""

    node: str
    pool: str
    report: PoolReport | None  # None unless the pool lists the volume or snapshot


class ClusterState(Caches):
    def __init__(self, kube: Kube) -> None:
        super().__init__(kube)
        self.kube = kube

    @classmethod
    async def read(cls, kube: Kube) -> Self:
        cluster = cls(kube)
        try:
            # First, so that whatever a report lists has had time to get its object.
            await cluster.reports.fill()
        except ApiError as error:
            if error.code == 404:
                raise Unavailable("Moorage is not in this cluster. Install its chart.") from None
            raise
        await asyncio.gather(
            *(one.fill() for one in cluster.informers if one is not cluster.reports)
        )
        return cluster

    def own_classes(self) -> list[StorageClass]:
        ours = (one for one in self.classes if one.provisioner == names.DRIVER)
        return sorted(ours, key=lambda one: one.name)

    def own_volumes(self) -> list[PersistentVolume]:
        return [volume for volume in self.volumes if volume.spec.csi.driver == names.DRIVER]

    def own_contents(self) -> list[Content]:
        return [content for content in self.contents if content.spec.driver == names.DRIVER]

    def storage_objects(self) -> list[StorageObject]:
        """Moorage's PVs and snapshot contents, less the contents that have no snapshot yet."""
        everything: list[StorageObject] = [*self.own_volumes(), *self.own_contents()]
        return list(filter(handle_of, everything))

    def claim_of(self, volume: PersistentVolume) -> Claim | None:
        claim, reference = self.claims.get(owner_key(volume)), volume.spec.claim_ref
        # A Released PV keeps the UID of a claim that is bound to another.
        named = claim and claim.spec.volume_name in ("", volume.name)
        return claim if claim and reference and named and claim.uid == reference.uid else None

    def snapshot_of(self, content: Content) -> Snapshot | None:
        snapshot = self.snapshots.get(owner_key(content))
        return snapshot if snapshot and content.bound_to(snapshot) else None

    async def scheduled_pods(self, namespace: str = "") -> Index[Pod]:
        """The pods that have a node, by the key of each claim that they use."""
        pods = Informer(self.kube, Pod, Selector(fields="spec.nodeName!=", namespace=namespace))
        await pods.fill()
        return pods.index(Pod.claim_keys)

    def pools(self) -> list[tuple[str, PoolReport]]:
        """Each pool with its node's name, but none of a deleted Node, whose report may linger."""
        reports = (one for one in self.reports if self.nodes.named(one.name))
        found = ((report.name, pool) for report in reports for pool in report.status.pools)
        return sorted(found, key=lambda pair: (pair[0], pair[1].name))

    def pools_on(self, node: str) -> tuple[PoolReport, ...]:
        report = self.reports.named(node)
        return report.status.pools if report else ()

    def pool(self, node: str, name: str) -> PoolReport | None:
        return next((pool for pool in self.pools_on(node) if pool.name == name), None)

    def locate(self, stored: StorageObject) -> Location:
        label, handle = node_label(stored), handle_of(stored)
        node = next((one.name for one in self.nodes_by_label[label]), label)
        name, first_pool = name_in(handle), pool_in(handle)
        for pool in self.pools_on(node):
            if name in pool.volumes or name in pool.snapshots:
                return Location(node, pool.name, pool)
        # The pool may have been renamed since the handle was made.
        for pool in self.pools_on(node):
            renamed = first_pool in pool.former_names
            if renamed and (not pool.healthy or not self.pool(node, first_pool)):
                return Location(node, pool.name, None)
        return Location(node, first_pool, None)

    @property
    def namespaces(self) -> set[str]:
        """The namespaces that the agents run in. Older agents don't report theirs."""
        return {report.status.namespace for report in self.reports} - {""}

    async def has_leader(self, lease: str) -> bool:
        """Whether a Lease of this name is held. Moorage's own counts only in its namespace."""
        leases, _ = await self.kube.list(Lease, Selector(fields=f"metadata.name={lease}"))
        if lease == names.CONTROLLER_LEASE and (namespaces := self.namespaces):
            leases = [one for one in leases if one.key.namespace in namespaces]
        return any(
            one.spec.holder_identity and age(one.spec.renew_time) < _LEASE_EXPIRY_SECONDS
            for one in leases
        )


def node_label(stored: StorageObject) -> str:
    return stored.labels.get(names.NODE_LABEL, "")


def owner_key(stored: StorageObject) -> Key:
    """The key of the claim or the snapshot that the object names, which may be empty."""
    if isinstance(stored, PersistentVolume):
        return (stored.spec.claim_ref or Reference()).key
    return stored.spec.volume_snapshot_ref.key


def storage_id_of(stored: StorageObject) -> str:
    """The identity of the storage that holds the data, or empty if the object records none."""
    if isinstance(stored, PersistentVolume):
        return stored.spec.csi.volume_attributes.storage_id
    return ""


def handle_of(stored: StorageObject) -> str:
    if isinstance(stored, PersistentVolume):
        return stored.spec.csi.volume_handle
    return stored.spec.source.snapshot_handle or stored.status.snapshot_handle
