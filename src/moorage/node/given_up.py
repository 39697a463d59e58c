"""Marks the contents whose snapshots have gone from a pool that gives snapshots up."""

from moorage.api import names
from moorage.csi.proto import csi_pb2 as csi
from moorage.kube.informer import Informer
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.snapshots import Content
from moorage.kube.timestamps import timestamp
from moorage.node.context import Context
from moorage.node.inventory import Inventory


class GivenUpMarker:
    """The content stays ready, since an agent takes one that isn't again, with newer data."""

    def __init__(self, context: Context, inventory: Inventory, contents: Informer[Content]) -> None:
        self.queue = WorkQueue("given-up", self._reconcile, context.options)
        self._context, self._inventory, self._contents = context, inventory, contents
        self._present: set[str] = set()
        self._pools: set[str] = set()  # the names, in handles, of those that give snapshots up
        inventory.on_change(self._inventory_changed)
        contents.on_object(self._consider)

    def _inventory_changed(self) -> None:
        pools = self._inventory.report.pools
        self._present = {one.id for pool in pools for one in pool.snapshots if one.ready}
        self._pools = {
            name
            for pool in pools
            if pool.snapshot_space_bytes and pool.healthy and not pool.forget_token
            for name in (pool.name, *pool.former_names)
        }
        for content in self._contents:
            self._consider(content)

    def _consider(self, content: Content) -> None:
        if self._is_wrong(content):
            self.queue.add(content.key)

    def _is_wrong(self, content: Content) -> bool:
        handle = content.status.snapshot_handle
        if content.spec.driver != names.DRIVER or content.deleting or not handle:
            return False
        if handle in self._present:
            return content.given_up
        return names.pool_in(handle) in self._pools and not content.given_up

    async def _reconcile(self, key: Key) -> None:
        if (content := self._contents.get(key)) is None or not self._is_wrong(content):
            return
        # One that was taken a moment ago is not in the inventory yet.
        request = csi.ListSnapshotsRequest(snapshot_id=content.status.snapshot_handle)
        gone = not (await self._context.driver.client.list_snapshots(request)).entries
        if gone != content.given_up:
            mark = {names.GIVEN_UP: timestamp() if gone else None}
            await self._contents.catch_up(await self._context.kube.annotate(content, mark, {}))
