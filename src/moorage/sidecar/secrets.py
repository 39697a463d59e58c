"""The Secrets that a class names in its parameters, by upstream's rules."""

import logging
import re
from collections.abc import Mapping

from moorage.api.parameters import KUBERNETES_PREFIX, REMAKE_CLASS
from moorage.kube import snapshots, storage
from moorage.kube.client import Kube
from moorage.kube.core import Secret
from moorage.kube.objects import Body, Key, Metadata, Reference
from moorage.kube.snapshots import Content, SnapshotClass
from moorage.kube.storage import Claim, ClaimSpec, PersistentVolume, StorageClass
from moorage.util.errors import Invalid, MoorageError, NotFound

log = logging.getLogger(__name__)

PROVISIONER = "provisioner"
# The use that a parameter names, and the field of the PV that records it.
_PV_FIELDS = {
    "controller-publish": "controllerPublishSecretRef",
    "node-stage": "nodeStageSecretRef",
    "node-publish": "nodePublishSecretRef",
    "controller-expand": "controllerExpandSecretRef",
    "node-expand": "nodeExpandSecretRef",
}
_MODIFY = "controller-modify"
VOLUME_USES = (PROVISIONER, _MODIFY, *_PV_FIELDS)

_LEGACY = {
    PROVISIONER: "csiProvisionerSecret",
    "controller-publish": "csiControllerPublishSecret",
    "node-stage": "csiNodeStageSecret",
    "node-publish": "csiNodePublishSecret",
}
_TOKEN = re.compile(r"\$\{([^}]*)\}")
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def parameter_keys(*uses: str) -> set[str]:
    """The parameters that name the Secrets for these uses. The empty use is the default pair."""
    stems = (f"{KUBERNETES_PREFIX}{use}{use and '-'}secret-" for use in uses)
    return {stem + part for stem in stems for part in ("name", "namespace")}


def _named(
    parameters: Mapping[str, str],
    use: str,
    for_either: Mapping[str, str],
    for_name: Mapping[str, str],
) -> Reference | None:
    """The Secret that the parameters name for a use. The mappings hold the templates' tokens.

    A user may steer the name but never the namespace, or any Secret could be reached.
    """
    pairs = [sorted(parameter_keys(use))]
    if use in _LEGACY:
        pairs.append([f"{_LEGACY[use]}Name", f"{_LEGACY[use]}Namespace"])
    given = [pair for pair in pairs if not parameters.keys().isdisjoint(pair)]
    if len(given) > 1:
        raise Invalid(
            f"The class has both {given[0][0]} and {given[1][0]}. Remove the second. {REMAKE_CLASS}"
        )
    name_key, namespace_key = given[0] if given else sorted(parameter_keys(""))
    if name_key not in parameters and namespace_key not in parameters:
        return None
    if not parameters.get(name_key) or not parameters.get(namespace_key):
        raise Invalid(f"The class needs both {name_key} and {namespace_key}, or neither.")
    return Reference(
        name=_expand(name_key, parameters[name_key], {**for_either, **for_name}),
        namespace=_expand(namespace_key, parameters[namespace_key], for_either),
    )


def for_volume(
    parameters: Mapping[str, str], use: str, volume: str, claim: Claim
) -> Reference | None:
    notes = {f"pvc.annotations['{key}']": value for key, value in claim.annotations.items()}
    fixed = {"pv.name": volume, "pvc.namespace": claim.metadata.namespace}
    return _named(parameters, use, fixed, {"pvc.name": claim.name, **notes})


def record(body: Body, references: Mapping[str, Reference | None]) -> None:
    """Write a new PV's Secrets, given by use, in the fields and annotations that hold them."""
    body["spec"]["csi"] |= {field: references[use] for use, field in _PV_FIELDS.items()}
    for use, stem in ((PROVISIONER, "provisioner-deletion"), (_MODIFY, _MODIFY)):
        if reference := references[use]:
            body["metadata"]["annotations"] |= {
                f"volume.kubernetes.io/{stem}-secret-name": reference.name,
                f"volume.kubernetes.io/{stem}-secret-namespace": reference.namespace,
            }


async def read_for_deletion(
    kube: Kube, volume: PersistentVolume, storage_class: StorageClass | None
) -> dict[str, str]:
    notes, owner = volume.annotations, volume.spec.claim_ref
    try:
        if (name := notes.get(storage.DELETION_SECRET_NAME)) is not None:
            return await read(
                kube, Reference(name, notes.get(storage.DELETION_SECRET_NAMESPACE, ""))
            )
        if storage_class and owner:
            claim = Claim(Metadata(owner.name, owner.namespace), ClaimSpec())
            return await read(
                kube, for_volume(storage_class.parameters, PROVISIONER, volume.name, claim)
            )
    except MoorageError as error:
        # The Secret often goes with the claim's namespace, and the driver may not need it.
        log.warning("Deleting %s without its Secret: %s", volume.name, error)
    return {}


async def read_for_snapshot(kube: Kube, content: Content, use: str) -> dict[str, str]:
    notes, owner = content.annotations, content.spec.volume_snapshot_ref
    # Upstream's controller resolves the templates once, and writes the result on the content.
    if use == "snapshotter" and (name := notes.get(snapshots.SECRET_NAME)) is not None:
        return await read(kube, Reference(name, notes.get(snapshots.SECRET_NAMESPACE, "")))
    chosen = await kube.get(SnapshotClass, Key("", content.spec.volume_snapshot_class_name))
    fixed = {
        "volumesnapshotcontent.name": content.name,
        "volumesnapshot.namespace": owner.namespace,
    }
    given = chosen.parameters if chosen else {}
    return await read(kube, _named(given, use, fixed, {"volumesnapshot.name": owner.name}))


async def read(kube: Kube, reference: Reference | None) -> dict[str, str]:
    if reference is None or not reference.name:
        return {}
    if (secret := await kube.get(Secret, reference.key)) is None:
        raise NotFound(f"The Secret {reference.key} doesn't exist.")
    try:
        return {key: value.decode() for key, value in secret.data.items()}
    except UnicodeDecodeError:
        raise Invalid(f"The Secret {reference.key} holds bytes that are not UTF-8 text.") from None


def _expand(key: str, template: str, tokens: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in tokens:
            raise Invalid(f"The class parameter {key} uses {match[0]}, which has no value there.")
        return tokens[match[1]]

    expanded = _TOKEN.sub(value, template)
    if not _NAME.fullmatch(expanded):
        raise Invalid(f"The class parameter {key} comes to {expanded!r}, which is no valid name.")
    return expanded
