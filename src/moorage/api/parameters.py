"""A StorageClass's parameters, read alike by the driver and the controller."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from moorage.host.filesystems import FILESYSTEMS
from moorage.util.errors import Invalid, choices

KUBERNETES_PREFIX = "csi.storage.k8s.io/"
FSTYPE = f"{KUBERNETES_PREFIX}fstype"
CLAIM_NAME = f"{KUBERNETES_PREFIX}pvc/name"
CLAIM_NAMESPACE = f"{KUBERNETES_PREFIX}pvc/namespace"
VOLUME_NAME = f"{KUBERNETES_PREFIX}pv/name"

MIN_FILESYSTEM_BYTES = {name: filesystem.min_bytes for name, filesystem in FILESYSTEMS.items()}
MIN_GROWN_BYTES = {name: filesystem.min_grown_bytes for name, filesystem in FILESYSTEMS.items()}
POOL_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
POOL_NAME_RULE = "Use 1 to 63 lower-case letters, digits and dashes, with no dash at either end."
DEFAULT_ROOT_MODE = 0o2777
# Kubernetes lets nobody change the spec of a claim that is pending, nor a class's parameters.
REMAKE_CLAIM = "Delete the claim, and make it again"
REMAKE_CLASS = "Correct the class, and put it in place with `kubectl replace --force`."
ONE_NODE_ONLY = (
    "A Moorage volume lives on one node, so accessModes can't hold ReadWriteMany. "
    f"Use ReadWriteOnce, which pods on one node can share. {REMAKE_CLAIM} with that."
)
NO_SELECTOR = (
    "A claim with a selector takes only an existing PV, and waits for one that matches. "
    "For a new volume, delete the claim and make it again without the selector."
)

SectorSize = Literal[512, 4096]

_FSTYPE_KEYS = (FSTYPE, "fsType", "fstype")  # other drivers' classes have the last two
_KEYS = ("pool", "restore", "rootMode", "sectorSize", "mkfsOptions", "encrypted", *_FSTYPE_KEYS)
_RESTORE_POLICIES = ("prefer-source", "source-only", "anywhere")
SECTOR_SIZES: dict[str, SectorSize] = {"512": 512, "4096": 4096, "4Ki": 4096, "4k": 4096}
_MODE = re.compile(r"(0o?)?([0-7]{3,4})")
# A provisioner adds or consumes these.
_FOR_PROVISIONERS = re.compile(
    re.escape(KUBERNETES_PREFIX) + r"(pvc/name|pvc/namespace|pv/name|[a-z-]*secret-name(space)?)"
)


@dataclass(frozen=True)
class Parameters:
    pool: str
    filesystem: str
    restore: str
    root_mode: int = DEFAULT_ROOT_MODE
    sector_size: SectorSize | None = None  # None leaves it to the pool
    mkfs_options: str = ""
    encrypted: bool = False


def parse(parameters: Mapping[str, str], fstype: str | None = None) -> Parameters:
    """`fstype` is a CSI capability's. It wins, as upstream's provisioner moves a class's there."""
    for key in parameters:
        if key not in _KEYS and not _FOR_PROVISIONERS.fullmatch(key):
            raise Invalid(f"The class parameter {key!r} is unknown. {choices(key, _KEYS)}")
    given = {key: value.strip() for key, value in parameters.items()}
    pool = given.get("pool", "default")
    if not POOL_NAME.fullmatch(pool):
        raise Invalid(f"The class parameter pool can't be {pool!r}. {POOL_NAME_RULE}")
    named = _filesystem(given)
    filesystem, mkfs_options = fstype or named, given.get("mkfsOptions", "")
    FILESYSTEMS[filesystem].parse_mkfs_options(mkfs_options)
    return Parameters(
        pool=pool,
        filesystem=filesystem,
        restore=_one_of("restore", given.get("restore", "prefer-source"), _RESTORE_POLICIES),
        root_mode=_root_mode(given.get("rootMode", "")),
        sector_size=_sector_size(given.get("sectorSize", "")),
        mkfs_options=mkfs_options,
        encrypted=is_encrypted(parameters),
    )


def is_encrypted(parameters: Mapping[str, str]) -> bool:
    given = parameters.get("encrypted", "false").strip().lower()
    return _one_of("encrypted", given, ("true", "false")) == "true"


def check_filesystem(fstype: str, key: str = FSTYPE) -> str:
    return _one_of(key, fstype.lower(), MIN_FILESYSTEM_BYTES)


def _filesystem(given: Mapping[str, str]) -> str:
    named = {key: check_filesystem(given[key], key) for key in _FSTYPE_KEYS if given.get(key)}
    if len(set(named.values())) > 1:
        listing = " and ".join(f"{key}: {value}" for key, value in named.items())
        raise Invalid(f"The class parameters {listing} disagree. Keep only one.")
    return next(iter(named.values()), "ext4")


def _root_mode(text: str) -> int:
    if match := _MODE.fullmatch(text):
        return int(match[2], 8)
    if text:
        raise Invalid(
            f"The class parameter rootMode can't be {text!r}. "
            'Use 3 or 4 octal digits in quotes, such as "2777" or "0750".'
        )
    return DEFAULT_ROOT_MODE


def _sector_size(text: str) -> SectorSize | None:
    if text and text not in SECTOR_SIZES:
        raise Invalid(f'The class parameter sectorSize can\'t be {text!r}. Use "512" or "4096".')
    return SECTOR_SIZES.get(text)


def _one_of(key: str, value: str, valid: Collection[str]) -> str:
    if value not in valid:
        raise Invalid(f"The class parameter {key} can't be {value!r}. {choices(value, valid)}")
    return value
