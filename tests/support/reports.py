"""The longest report that a node within Moorage's limits can have to make."""

from moorage.api.capacity import MAX_VOLUMES_PER_POOL
from moorage.csi.proto import inventory_pb2 as inventory
from moorage.node.reporter import describe
from moorage.util.quantity import PiB

# The API server stores this character as six bytes.
_MESSAGE = "<" * 4000


def longest_status(pools=16, owned=0, without_data=False):
    """Of each pool's volumes, so many have a Retain PV, and the rest are orphans."""
    report, handles = inventory.Report(complaint=_MESSAGE), set()
    for index in range(pools):
        pool = report.pools.add(name=f"p{index}".ljust(63, "p"), type="file", message=_MESSAGE)
        for number in range(MAX_VOLUMES_PER_POOL):
            name = f"{index}-{number}-".ljust(48, "v")
            volume = pool.volumes.add(id=f"v1:{pool.name}:{name}", name=name, size_bytes=PiB)
            volume.claim_namespace, volume.claim_name = "n" * 63, f"{number}-".ljust(253, "c")
            volume.filesystem, volume.storage_id = "btrfs", f"{index:036}"
            volume.ready = volume.delivered = volume.released = True
            volume.without_data = without_data
            if number < owned:
                handles.add(volume.id)
    return describe(report, {handle.rpartition(":")[2] for handle in handles}, (), handles)
