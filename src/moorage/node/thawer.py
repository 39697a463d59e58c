"""Thaws the volumes of a pod that is being deleted.

A process that writes to a frozen filesystem can't be killed. So kubelet never gets as far as
unpublishing, which would otherwise end the freeze.
"""

from moorage.csi.proto import inventory_pb2
from moorage.kube.core import Pod
from moorage.kube.informer import Informer
from moorage.kube.objects import Key
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import PersistentVolume
from moorage.kube.timestamps import age
from moorage.node.context import Context

# Most pods are gone by then. It repeats, since a hook may freeze again.
_THAW_SECONDS = 2


class Thawer:
    def __init__(self, context: Context, pods_here: Informer[Pod]) -> None:
        self.queue = WorkQueue("thawing", self._reconcile, context.options)
        self._context = context
        self._users = pods_here.index(Pod.claim_keys)
        # By the PV, since a claim that was bound anew has no label until the controller sees it.
        self._volumes = context.volumes.index(self._claim_of)
        self._force_deleted: set[Key] = set()  # claims whose oldest pod was removed by force
        pods_here.on_change(self._pod_changed)

    def _claim_of(self, volume: PersistentVolume) -> list[Key]:
        spec = volume.spec
        ours = spec.csi.driver == self._context.driver.name and spec.volume_mode != "Block"
        return [spec.claim_ref.key] if ours and spec.claim_ref else []

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.deleting:
            for key in new.claim_keys():
                self.queue.add_after(key, _THAW_SECONDS)
        elif old and not new and old.status.phase == "Running":
            for key in old.claim_keys():
                if self._is_oldest(old, key):
                    self._force_deleted.add(key)
                    self.queue.add(key)

    def _is_oldest(self, pod: Pod, claim: Key) -> bool:
        """Whether this is the claim's oldest pod. Deleting a younger one must not end a freeze."""
        created = pod.metadata.creation_timestamp or ""
        others = (one for one in self._users[claim] if one.status.phase == "Running")
        return all(created <= (other.metadata.creation_timestamp or "") for other in others)

    async def _reconcile(self, key: Key) -> float | None:
        forced = key in self._force_deleted
        self._force_deleted.discard(key)
        terminating = [pod for pod in self._users[key] if pod.deleting]
        terminating = [pod for pod in terminating if pod.status.phase in ("Pending", "Running")]
        # A pod's deletionTimestamp is the end of its grace period.
        overdue = any(age(pod.metadata.deletion_timestamp) > _THAW_SECONDS for pod in terminating)
        if forced or overdue or any(self._is_oldest(pod, key) for pod in terminating):
            for volume in list(self._volumes[key]):
                request = inventory_pb2.VolumeRequest(volume_id=volume.spec.csi.volume_handle)
                await self._context.driver.client.thaw(request)
        return _THAW_SECONDS if terminating else None
