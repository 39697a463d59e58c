"""The words in which a plan shows an import. No IO."""

from collections.abc import Sequence

from moorage.admin.imports import objects
from moorage.api import names
from moorage.kube.core import Pod
from moorage.kube.imports import ImportSpec, Member
from moorage.kube.storage import PersistentVolume
from moorage.util.quantity import MiB, bytes_in, human_size
from moorage.util.text import duration, first_few

_ASSUMED_RATE = 200 * MiB
_DELETE = """-p '{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}'"""


def heading(spec: ImportSpec) -> str:
    claims = ", ".join(one.name for one in spec.members)
    methods = " and ".join(sorted({_method(one) for one in spec.members}))
    return (
        f"Import {spec.namespace}/{claims} into the class {spec.storage_class} on {spec.node}, "
        f"{methods}."
    )


def member(one: Member, snapshots: Sequence[str]) -> list[str]:
    report, claim = one.report, objects.old_claim(one)["spec"]
    size, requested = (
        human_size(report.size_bytes),
        bytes_in(claim["resources"]["requests"]["storage"]),
    )
    if report.in_place:
        lines = [
            f"will be taken in place, with {size}. It needs {human_size(report.room_bytes)} more."
        ]
    else:
        holds = f"It holds {human_size(report.used_bytes)}"
        holds = holds if report.measured else "No pod has it mounted, so it was not measured"
        lines = [f"will be copied, and needs {size}. {holds}. {report.reason}".strip()]
    if report.used_bytes > requested and not one.block:
        lines.append(f"has more data than the {human_size(requested)} that it asks for.")
    elif not report.in_place and report.size_bytes > requested:
        lines.append("gets more than it asks for, to suit its pool or its new filesystem.")
    if "ReadWriteMany" in claim["accessModes"]:
        lines.append("becomes ReadWriteOnce, so all of its pods must then share a node.")
    if attributes := claim.get("volumeAttributesClassName"):
        lines.append(f"loses the old driver's VolumeAttributesClass {attributes}.")
    if snapshots:
        lines.append(f"leaves these snapshots with the old driver: {first_few(snapshots, 10)}.")
    return [f"  {one.name} {line}" for line in lines]


def downtime(spec: ImportSpec, pods: Sequence[Pod]) -> list[str]:
    if not pods:
        return ["  No pod is using it. None can start while its claim is made again."]
    copied = [one for one in spec.members if not one.report.in_place]
    slow = [one for one in copied if not one.report.tracks_changes or _is_exclusive(one)]
    line = (
        f"  Evict {first_few(sorted(pod.name for pod in pods))}. The downtime is that of a restart"
    )
    if slow:
        size = sum(one.report.used_bytes for one in slow)
        line += (
            f", plus reading all of {first_few([one.name for one in slow])}: about "
            f"{duration(max(1, size / _ASSUMED_RATE))} at {human_size(_ASSUMED_RATE)} a second"
        )
    elif copied:
        line += ", plus reading the files that changed during the copy"
    return [f"{line}."]


def afterwards(
    spec: ImportSpec, volumes: Sequence[PersistentVolume], pods: Sequence[Pod]
) -> list[str]:
    lines = []
    for one, volume in zip(spec.members, volumes, strict=True):
        path = volume.spec.host_path or volume.spec.local
        if names.PROVISIONED_BY in volume.annotations:
            fix = f"`kubectl patch pv {volume.name} {_DELETE}`"
        else:
            data = f"{path.path} on {spec.node}" if path else "its storage"
            fix = f"`kubectl delete pv {volume.name}`, and remove {data}"
        kept = "is kept, but names no data then" if one.report.in_place else "keeps its data"
        lines.append(f"  The old PV {kept}. To remove it, which ends --undo, run {fix}.")
    owners = {
        one.name
        for pod in pods
        for one in pod.metadata.owner_references
        if one.kind == "StatefulSet"
    }
    lines += [
        f"  The StatefulSet {name} makes new claims from its template. If that has the old class, "
        f"run `kubectl delete statefulset {name} -n {spec.namespace} --cascade=orphan`, and apply "
        f"it with storageClassName: {spec.storage_class}."
        for name in sorted(owners)
    ]
    return lines


def _method(one: Member) -> str:
    return "in place" if one.report.in_place else "by a copy"


def _is_exclusive(one: Member) -> bool:
    modes = objects.old_claim(one)["spec"]["accessModes"]
    return one.report.needs_pod and "ReadWriteOncePod" in modes
