"""Does this node's part of each VolumeImport, and ends the imports whose objects have gone."""

from msgspec.structs import replace

from moorage.api import imports
from moorage.csi.client import Code, DriverError
from moorage.csi.proto import inventory_pb2
from moorage.kube.imports import FORMAT, ImportStatus, Member, Phase, Report, VolumeImport
from moorage.kube.informer import Informer
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import PersistentVolume
from moorage.node.context import Context
from moorage.node.inventory import Inventory
from moorage.util.text import shorten

_Request = inventory_pb2.ImportRequest
_ACTIONS: dict[Phase, inventory_pb2.ImportRequest.Action] = {
    "Surveying": _Request.SURVEY,
    "Copying": _Request.COPY,
    "Finishing": _Request.FINISH,
    "Committing": _Request.COMMIT,
    "GivingBack": _Request.GIVE_BACK,
}
_PASSING = (Code.ABORTED, Code.DEADLINE_EXCEEDED, Code.UNAVAILABLE, Code.FAILED_PRECONDITION)
_POLL_SECONDS = 0.2


class Imports:
    """Its queue holds the IDs of orders."""

    def __init__(
        self, context: Context, inventory: Inventory, orders: Informer[VolumeImport]
    ) -> None:
        self.queue = WorkQueue("imports", self._reconcile, context.options)
        self._context, self._inventory, self._orders = context, inventory, orders
        self._by_id = orders.index(lambda one: [one.order])
        self._volumes: dict[str, dict[str, PersistentVolume | None]] = {}  # by order and name
        orders.on_object(lambda one: self.queue.add(one.order))
        inventory.on_change(self._inventory_changed)

    def _inventory_changed(self) -> None:
        for volume in (one for pool in self._inventory.report.pools for one in pool.volumes):
            if volume.import_id and not volume.deleting and not self._by_id[volume.import_id]:
                self.queue.add(volume.import_id)

    async def _reconcile(self, order: str) -> float | None:
        if (found := next(iter(self._by_id[order]), None)) is None:
            self._volumes.pop(order, None)
            await self._context.driver.client.import_volume(_Request(id=order, action=_Request.END))
            return None
        spec, action = found.spec, _ACTIONS.get(found.spec.phase)
        if spec.node != self._context.node or found.answer.done or found.answer.fatal:
            return None
        if spec.format > FORMAT:
            status = ImportStatus(fatal=True, message="A newer Moorage ordered this. Upgrade.")
        elif action and (not spec.undo or action == _Request.GIVE_BACK):
            status = await self._take_step(found, action)
        else:
            return None
        if (status := replace(status, serial=spec.serial)) != found.status:
            written = await self._context.kube.set_status(found, status)
            await self._orders.catch_up(written)
        return None if status.done or status.fatal else _POLL_SECONDS

    async def _take_step(
        self, found: VolumeImport, action: inventory_pb2.ImportRequest.Action
    ) -> ImportStatus:
        reports = []
        for member in found.spec.members:
            volume = await self._old_volume(found, member)
            if not volume or volume.uid != member.old_volume_uid:
                return ImportStatus(fatal=True, message=f"The PV {member.old_volume} is gone.")
            if not self._context.is_here(volume):
                return ImportStatus(fatal=True, message=f"{volume.name} is on another node.")
            request = _request(found, member, volume)
            request.action = action
            try:
                reply = await self._context.driver.client.import_volume(request)
            except DriverError as error:
                message = shorten(f"{member.name}: {error}")
                return ImportStatus(fatal=error.code not in _PASSING, message=message)
            fields = {name: getattr(reply, name) for name in Report.__struct_fields__}
            reports.append(Report(**fields))
        return ImportStatus(done=True, reports=tuple(reports))

    async def _old_volume(self, found: VolumeImport, member: Member) -> PersistentVolume | None:
        """Its source can't be changed, so it is read once."""
        known = self._volumes.setdefault(found.order, {})
        if member.old_volume not in known:
            key = Key("", member.old_volume)
            known[member.old_volume] = await self._context.kube.get(PersistentVolume, key)
        return known[member.old_volume]


def _request(
    found: VolumeImport, member: Member, volume: PersistentVolume
) -> inventory_pb2.ImportRequest:
    """The old volume is described from its PV. An order adds only where rawfile images are."""
    spec, csi, path = found.spec, volume.spec.csi, volume.spec.host_path or volume.spec.local
    is_lvm = csi.driver in (*imports.TOPOLVM, imports.OPENEBS_LVM)
    source = _Request.Source(
        volume=volume.name,
        host_path=path.path if path else "",
        mounted_by_kubelet=not volume.spec.host_path,
        pod_uids=member.pods,
        logical_volume=csi.volume_handle if is_lvm else "",
        volume_group=csi.volume_attributes.volume_group,
        rawfile=csi.volume_handle if csi.driver == imports.OPENEBS_RAWFILE else "",
        rawfile_directories=spec.rawfile_directories,
    )
    return _Request(
        id=found.order,
        serial=spec.serial,
        volume_id=member.handle,
        claim_namespace=spec.namespace,
        claim_name=member.name,
        parameters=spec.parameters,
        block=member.block,
        size_bytes=member.report.size_bytes,
        source=source,
        in_place=member.report.in_place,
        used_bytes=member.report.used_bytes,
        sector_size=member.report.sector_size,
        root_inode=member.report.root_inode,
    )
