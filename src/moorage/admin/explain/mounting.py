"""Explains why kubelet can't mount a volume."""

from moorage.admin.cluster_state import ClusterState
from moorage.admin.explain.explanation import DatedEvent, Explanation, events_of
from moorage.kube.core import Pod
from moorage.kube.storage import PersistentVolume
from moorage.util.text import duration

_REPAIR = "To repair it:"


def has_mounted(pod: Pod) -> bool:
    """Whether the pod has got past its volumes. It is still Pending while init containers run."""
    conditions = {one.type: one.status for one in pod.status.conditions}
    return pod.status.phase != "Pending" or conditions.get("PodReadyToStartContainers") == "True"


async def failure(
    cluster: ClusterState, volume: PersistentVolume, pods: list[Pod], events: list[DatedEvent]
) -> Explanation | None:
    """The last failure to mount the volume, given the pods that use it and its claim's Events."""
    in_use = any(one.status.phase == "Running" for one in pods)
    failures = [one for one in events if one.reason == "VolumeDamaged" and _REPAIR in one.message]
    if in_use:  # so it has been repaired
        failures.clear()
    if waiting := next((one for one in pods if not has_mounted(one)), None):
        failures += [
            event
            for event in await events_of(cluster, waiting)
            if event.reason in ("FailedMount", "FailedMapVolume")
            if f'volume "{volume.name}"' in event.message
        ]
    if not failures:
        return None
    last = failures[-1]
    cause, repair, steps = last.message.rpartition(" desc = ")[2].partition(_REPAIR)
    if repair:
        found = f"Its filesystem was found damaged {duration(last.age)} ago."
        return Explanation(f"{found} {cause.strip()}", repair + steps)
    return Explanation(f"Kubelet failed to mount it {duration(last.age)} ago: {cause}")
