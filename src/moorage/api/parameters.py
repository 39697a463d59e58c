"""A StorageClass's parameters, read alike by the driver and the controller."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from moorage.host.filesystems import FILESYSTEMS
from moorage.util.errors import Invalid, choices

KUBERNETES_PREFIX = "csi.storage.k8s.io/"
FSTYPE = f"{KUBERNETES_PREFIX}fstype"
CLAIM_NAME = f"{KUBERNETES_PREFIX}pvc/name"
CLAIM_NAMESPACE = f"{KUBERNETES_PREFIX}pvc/namespace"
VOLUME_NAME = f"{KUBERNETES_PREFIX}pv/name"

MIN_FILESYSTEM_BYTES = {name: filesystem.min_bytes for name, filesystem in FILESYSTEMS.items()}
POOL_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
POOL_NAME_RULE = "Use 1 to 63 lower-case letters, digits and dashes, with no dash at either end."
ONE_NODE_ONLY = (
    "A Moorage volume lives on one node, so accessModes can't hold ReadWriteMany or ReadOnlyMany. "
    "Use ReadWriteOnce, which pods on one node can share, or ReadWriteOncePod."
)
NO_SELECTOR = "A claim with a selector only takes an existing PV. Remove spec.selector."
NO_ATTRIBUTES_CLASS = "Moorage has no attributes to set. Remove volumeAttributesClassName."

_KEYS = ("pool", "restore", FSTYPE)
_RESTORE_POLICIES = ("prefer-source", "source-only", "anywhere")
# A provisioner adds or consumes these. Moorage has no use for secrets.
_FOR_PROVISIONERS = re.compile(
    re.escape(KUBERNETES_PREFIX) + r"(pvc/name|pvc/namespace|pv/name|[a-z-]*secret-name(space)?)"
)


@dataclass(frozen=True)
class Parameters:
    pool: str
    filesystem: str
    restore: str


def parse(parameters: Mapping[str, str]) -> Parameters:
    for key in parameters:
        if key not in _KEYS and not _FOR_PROVISIONERS.fullmatch(key):
            raise Invalid(f"The class parameter {key!r} is unknown. {choices(key, _KEYS)}")
    pool = parameters.get("pool", "default")
    if not POOL_NAME.fullmatch(pool):
        raise Invalid(f"The class parameter pool can't be {pool!r}. {POOL_NAME_RULE}")
    return Parameters(
        pool=pool,
        filesystem=check_filesystem(parameters.get(FSTYPE) or "ext4"),
        restore=_one_of("restore", parameters.get("restore", "prefer-source"), _RESTORE_POLICIES),
    )


def check_filesystem(fstype: str) -> str:
    return _one_of(FSTYPE, fstype.lower(), MIN_FILESYSTEM_BYTES)


def _one_of(key: str, value: str, valid: Collection[str]) -> str:
    if value not in valid:
        raise Invalid(f"The class parameter {key} can't be {value!r}. {choices(value, valid)}")
    return value
