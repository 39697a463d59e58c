"""Turns a claim into a CreateVolume call, and the answer into a PV, as upstream's sidecar does."""

import random
import time
from collections.abc import Mapping
from dataclasses import dataclass

from moorage.api import names, parameters
from moorage.csi.peers import SOURCE_NODE
from moorage.csi.proto import csi_pb2 as csi
from moorage.kube import sources
from moorage.kube.client import ApiError
from moorage.kube.objects import Body, Key, Reference
from moorage.kube.snapshots import Content, Snapshot
from moorage.kube.storage import Claim, PersistentVolume, StorageClass
from moorage.node import secrets
from moorage.node.capabilities import volume_capability
from moorage.node.context import Capability, Context, for_driver
from moorage.util.errors import Conflict, Invalid, WrongState
from moorage.util.quantity import exact_size

_METADATA_KEYS = (parameters.CLAIM_NAME, parameters.CLAIM_NAMESPACE, parameters.VOLUME_NAME)
_SECRET_USES = (secrets.PROVISIONER, secrets.MODIFY, *secrets.PV_FIELDS)
_CONSUMED = {parameters.FSTYPE, *_METADATA_KEYS, *secrets.parameter_keys("", *_SECRET_USES)}


@dataclass(frozen=True)
class Made:
    """A volume that exists, and has no PV yet."""

    name: str
    claim: Claim
    storage_class: StorageClass
    fstype: str
    secrets: dict[str, Reference]  # by use
    volume: csi.Volume


class VolumeMaker:
    def __init__(self, context: Context) -> None:
        self._context = context
        started = time.time_ns() // 1_000_000
        parts = (started, random.randrange(10000), context.driver.name, context.node)
        self._identity = "-".join(map(str, parts)).rstrip("-")

    async def make(
        self,
        name: str,
        claim: Claim,
        storage_class: StorageClass,
        where: csi.TopologyRequirement | None,
        source_node: str = "",
    ) -> Made:
        context, given = self._context, storage_class.parameters
        fstype = _fstype(given) or context.conventions.default_fstype
        named = {
            use: reference
            for use in (_SECRET_USES if context.conventions.use_secrets else ())
            if (reference := secrets.for_volume(given, use, name, claim))
        }
        request = csi.CreateVolumeRequest(
            name=name,
            capacity_range=csi.CapacityRange(required_bytes=claim.requested_bytes),
            volume_capabilities=[
                volume_capability(
                    context.driver,
                    mode,
                    block=claim.block,
                    fstype=fstype,
                    options=storage_class.mount_options,
                )
                for mode in dict.fromkeys(claim.spec.access_modes)
            ],
            parameters=for_driver(given, _CONSUMED),
            secrets=await secrets.read(context.kube, named.get(secrets.PROVISIONER)),
            accessibility_requirements=where,
        )
        if context.conventions.extra_metadata:
            values = (claim.name, claim.metadata.namespace, name)
            request.parameters.update(zip(_METADATA_KEYS, values, strict=True))
        if source := await self._source(claim):
            # The source may have been rounded up past what its own claim asked for.
            request.capacity_range.required_bytes = max(claim.requested_bytes, source.size)
            if isinstance(source.holder, Content):
                request.volume_content_source.snapshot.snapshot_id = source.handle
            else:
                request.volume_content_source.volume.volume_id = source.handle
        if source_node:
            request.parameters[SOURCE_NODE] = source_node
        volume = await self._create(request)
        if context.driver.name == names.DRIVER:
            # A copy has its source's filesystem, whichever the class names.
            fstype = volume.volume_context.get("filesystem", fstype)
        return Made(name, claim, storage_class, fstype, named, volume)

    async def _create(self, request: csi.CreateVolumeRequest) -> csi.Volume:
        client, wanted = self._context.driver.client, request.capacity_range.required_bytes
        volume = (await client.create_volume(request)).volume
        volume.capacity_bytes = volume.capacity_bytes or wanted
        if volume.capacity_bytes < wanted:
            problem = f"of {volume.capacity_bytes} bytes, not {wanted}"
        elif request.HasField("volume_content_source") and not volume.HasField("content_source"):
            problem = "without the data source"
        else:
            return volume
        await client.delete_volume(
            csi.DeleteVolumeRequest(volume_id=volume.volume_id, secrets=request.secrets)
        )
        raise WrongState(f"The driver made a volume {problem}, so it was deleted again.")

    async def post(self, made: Made, labels: dict[str, str]) -> None:
        context = self._context
        try:
            posted = await context.kube.create(PersistentVolume, self._describe(made, labels))
        except ApiError as error:
            if error.code != 409:
                raise
            existing = await context.kube.get(PersistentVolume, Key("", made.name))
            if existing is None or not self.describes(existing, made.volume.volume_id):
                raise Conflict(
                    f"The PV {made.name} exists, and is not of this node's volume."
                ) from None
            return
        size = exact_size(made.volume.capacity_bytes)
        message = f"Made volume {made.name} of {size}{context.node and ' on ' + context.node}."
        await context.volumes.catch_up(posted)
        context.events.normal(made.claim, "ProvisioningSucceeded", message)

    def describes(self, volume: PersistentVolume, handle: str) -> bool:
        """Whether the PV is of this node's volume with this handle."""
        driver, source = self._context.driver, volume.spec.csi
        same = (source.driver, source.volume_handle) == (driver.name, handle)
        node = self._context.node
        return same and (not node or volume.reachable_from(node, driver.topology))

    async def _source(self, claim: Claim) -> sources.Source | None:
        if claim.source is None:
            return None
        kube, driver = self._context.kube, self._context.driver.name
        needed = (
            Capability.CLONE_VOLUME if claim.source.is_claim else Capability.CREATE_DELETE_SNAPSHOT
        )
        if needed not in self._context.driver.capabilities:
            raise Invalid(
                f"{driver} lacks {Capability.Type.Name(needed)}. Remove the claim's dataSource."
            )
        key = claim.sibling(sources.source_name(claim))
        if claim.source.is_claim:
            origin = await kube.get(Claim, key)
            bound = origin.spec.volume_name if origin else ""
            volume = await kube.get(PersistentVolume, Key("", bound)) if bound else None
            return sources.of_clone(claim, origin, volume, driver)
        snapshot = await kube.get(Snapshot, key)
        bound = snapshot.status.bound_volume_snapshot_content_name if snapshot else ""
        content = await kube.get(Content, Key("", bound)) if bound else None
        guard = self._context.conventions.guard_volume_mode
        return sources.of_restore(claim, snapshot, content, driver, guard_mode=guard)

    def _describe(self, made: Made, labels: dict[str, str]) -> Body:
        claim, storage_class, driver = made.claim, made.storage_class, self._context.driver.name
        identity = {"storage.kubernetes.io/csiProvisionerIdentity": self._identity}
        read_only = self._context.conventions.publish_read_only and claim.spec.access_modes == (
            "ReadOnlyMany",
        )
        deletes = storage_class.reclaim_policy == "Delete"
        return {
            "metadata": {
                "name": made.name,
                "labels": labels,
                "annotations": {names.PROVISIONED_BY: driver, **_secret_annotations(made.secrets)},
                "finalizers": [names.PROVISIONER_FINALIZER] if deletes else [],
            },
            "spec": {
                "accessModes": list(dict.fromkeys(claim.spec.access_modes)),
                "capacity": {"storage": exact_size(made.volume.capacity_bytes)},
                "claimRef": claim.reference(),
                "csi": {
                    "driver": driver,
                    "volumeHandle": made.volume.volume_id,
                    "fsType": None if claim.block else made.fstype or None,
                    "readOnly": read_only,
                    **{field: made.secrets.get(use) for use, field in secrets.PV_FIELDS.items()},
                    "volumeAttributes": {**made.volume.volume_context, **identity},
                },
                "mountOptions": storage_class.mount_options,
                "nodeAffinity": _affinity(made.volume),
                "persistentVolumeReclaimPolicy": storage_class.reclaim_policy,
                "storageClassName": storage_class.name,
                "volumeMode": claim.spec.volume_mode,
            },
        }


def _fstype(given: Mapping[str, str]) -> str:
    keys = [key for key in given if key == parameters.FSTYPE or key.lower() == "fstype"]
    if len(keys) > 1:
        raise Invalid(f"The class has both {keys[0]} and {keys[1]}. Keep only {parameters.FSTYPE}.")
    return given[keys[0]] if keys else ""


def _secret_annotations(named: Mapping[str, Reference]) -> dict[str, str]:
    deletion = named.get(secrets.PROVISIONER, Reference())
    notes = {secrets.DELETION_NAME: deletion.name, secrets.DELETION_NAMESPACE: deletion.namespace}
    if modify := named.get(secrets.MODIFY):
        stem = f"volume.kubernetes.io/{secrets.MODIFY}-secret-"
        notes |= {f"{stem}name": modify.name, f"{stem}namespace": modify.namespace}
    return notes


def _affinity(volume: csi.Volume) -> Body | None:
    terms = [
        {
            "matchExpressions": [
                {"key": key, "operator": "In", "values": [value]}
                for key, value in sorted(topology.segments.items())
            ]
        }
        for topology in volume.accessible_topology
    ]
    return {"required": {"nodeSelectorTerms": terms}} if terms else None
