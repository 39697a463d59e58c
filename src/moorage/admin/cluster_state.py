"""One reading of the cluster, in the shape that the controller keeps it."""

import asyncio
from typing import NamedTuple, Self

import msgspec

from moorage.api import names
from moorage.api.names import name_in, pool_in
from moorage.controller.caches import Caches
from moorage.kube.client import ApiError, Kube, Selector
from moorage.kube.core import Lease
from moorage.kube.node_storage import PoolReport
from moorage.kube.objects import Object
from moorage.kube.snapshots import Content
from moorage.kube.storage import PersistentVolume, StorageClass
from moorage.kube.timestamps import age
from moorage.util.errors import Unavailable

# Several times a lease's own length, because this machine's clock is not the holder's.
_LAPSED_SECONDS = 60


class Row(msgspec.Struct, rename="camel", frozen=True, kw_only=True):
    """Something that a command shows. Scripts read its fields through `-o json`."""


class Home(NamedTuple):
    """Where a volume or a snapshot lies."""

    node: str
    pool: str
    report: PoolReport | None  # None unless the node reports that it has it


class ClusterState(Caches):
    def __init__(self, kube: Kube) -> None:
        super().__init__(kube)
        self.kube = kube

    @classmethod
    async def take(cls, kube: Kube) -> Self:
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

    def pools(self) -> list[tuple[str, PoolReport]]:
        """Each with its node. The report of a node that has left lingers for a moment."""
        reports = (one for one in self.reports if self.nodes.named(one.name))
        found = ((report.name, pool) for report in reports for pool in report.status.pools)
        return sorted(found, key=lambda pair: (pair[0], pair[1].name))

    def pool(self, node: str, name: str) -> PoolReport | None:
        report = self.reports.named(node)
        pools = report.status.pools if report else ()
        return next((pool for pool in pools if pool.name == name), None)

    def home(self, holder: PersistentVolume | Content) -> Home:
        label, handle = node_label(holder), handle_of(holder)
        node = next((one.name for one in self.nodes_by_label[label]), label)
        report, name = self.reports.named(node), name_in(handle)
        for pool in report.status.pools if report else ():
            if name in pool.volumes or name in pool.snapshots:
                return Home(node, pool.name, pool)
        # Its handle has the name that its pool had then.
        named = pool_in(handle)
        heirs = [
            pool
            for pool in (report.status.pools if report else ())
            if named in pool.former_names and (not pool.healthy or not self.pool(node, named))
        ]
        return Home(node, heirs[0].name if heirs else named, None)

    @property
    def namespaces(self) -> set[str]:
        """Where the agents keep their own objects. Older ones don't say."""
        return {report.status.namespace for report in self.reports} - {""}

    async def is_led_by(self, lease: str) -> bool:
        """Whether anybody holds a lease of this name. Moorage's own counts only where it runs."""
        leases, _ = await self.kube.list(Lease, Selector(fields=f"metadata.name={lease}"))
        if lease == names.CONTROLLER_LEASE and (namespaces := self.namespaces):
            leases = [one for one in leases if one.key.namespace in namespaces]
        return any(
            one.spec.holder_identity and age(one.spec.renew_time) < _LAPSED_SECONDS
            for one in leases
        )


def node_label(routed: Object) -> str:
    return routed.labels.get(names.NODE_LABEL, "")


def storage_id_of(holder: PersistentVolume | Content) -> str:
    """Empty if the object doesn't say."""
    if isinstance(holder, PersistentVolume):
        return holder.spec.csi.volume_attributes.storage_id
    return ""


def handle_of(holder: PersistentVolume | Content) -> str:
    if isinstance(holder, PersistentVolume):
        return holder.spec.csi.volume_handle
    return holder.spec.source.snapshot_handle or holder.status.snapshot_handle
