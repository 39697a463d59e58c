"""Whether a claim may be made from its data source, by upstream's rules."""

from dataclasses import dataclass

from moorage.api.parameters import REMAKE_CLAIM
from moorage.kube.snapshots import ALLOW_MODE_CHANGE, GIVEN_UP_MESSAGE, Content, Snapshot
from moorage.kube.source_protection import CLONE_FINALIZER
from moorage.kube.storage import Claim, PersistentVolume
from moorage.util.errors import Invalid, WrongState
from moorage.util.quantity import exact_size

MAX_HANDLE = 4096  # CSI allows 128 bytes, though some drivers take more

_TRUE = ("1", "t", "T", "true", "True", "TRUE")


@dataclass(frozen=True)
class Source:
    holder: PersistentVolume | Content
    handle: str
    size: int

    def __post_init__(self) -> None:
        if len(self.handle) > MAX_HANDLE:
            raise Invalid(
                f"The handle of {self.holder.name} is past the limit of {MAX_HANDLE} characters. "
                "Have an admin make it again with the right handle."
            )


def source_name(claim: Claim) -> str:
    assert claim.source
    if claim.source.namespace not in ("", claim.metadata.namespace):
        raise Invalid(f"dataSourceRef names another namespace. {REMAKE_CLAIM} in that namespace.")
    return claim.source.name


def of_clone(
    claim: Claim,
    origin: Claim | None,
    volume: PersistentVolume | None,
    driver: str,
    rounded: int = 0,
) -> Source:
    what = f"The source claim {source_name(claim)}"
    if origin is None:
        raise WrongState(f"{what} doesn't exist.")
    if origin.deleting and CLONE_FINALIZER not in origin.metadata.finalizers:
        raise WrongState(f"{what} is being deleted.")
    if volume is None or not volume.bound_to(origin):
        raise WrongState(f"{what} is not bound yet.")
    if volume.spec.csi.driver != driver:
        raise Invalid(f"{what} is not a volume of {driver}, so it can't be cloned by it.")
    if origin.spec.volume_mode != claim.spec.volume_mode:
        mode = origin.spec.volume_mode
        raise Invalid(f"{what} has another mode. {REMAKE_CLAIM} with volumeMode {mode}.")
    _require_size(claim, origin.requested_bytes, what, rounded)
    return Source(volume, volume.spec.csi.volume_handle, volume.spec.capacity.bytes)


def of_restore(
    claim: Claim,
    snapshot: Snapshot | None,
    content: Content | None,
    driver: str,
    rounded: int = 0,
    *,
    guard_mode: bool = True,
) -> Source:
    what = f"The snapshot {source_name(claim)}"
    if snapshot is None:
        raise WrongState(f"{what} doesn't exist.")
    # A snapshot that is being deleted waits for the claims that were made from it before then.
    deleted = snapshot.metadata.deletion_timestamp
    if deleted and deleted < (claim.metadata.creation_timestamp or ""):
        raise WrongState(f"{what} is being deleted.")
    if content and content.given_up and content.bound_to(snapshot):
        raise Invalid(f"{what} {GIVEN_UP_MESSAGE}")
    if not snapshot.status.ready_to_use or content is None or not content.status.snapshot_handle:
        raise WrongState(f"{what} is not ready yet.")
    if not content.bound_to(snapshot):
        raise Invalid(f"{what} names the content {content.name}, which belongs to another.")
    if content.spec.driver != driver:
        raise Invalid(
            f"{what} was made by {content.spec.driver}. {REMAKE_CLAIM} in a class of that driver."
        )
    mode = content.spec.source_volume_mode
    allowed = not guard_mode or content.annotations.get(ALLOW_MODE_CHANGE) in _TRUE
    if mode not in ("", claim.spec.volume_mode) and not allowed:
        raise Invalid(
            f"{what} is of a {mode} volume. {REMAKE_CLAIM} with volumeMode {mode}, or have an "
            f"admin annotate the content {content.name} with {ALLOW_MODE_CHANGE}=true."
        )
    _require_size(claim, content.status.restore_size, what, rounded)
    return Source(content, content.status.snapshot_handle, content.status.restore_size)


def _require_size(claim: Claim, least: int, what: str, rounded: int) -> None:
    """`rounded` is what the driver would make of the claim's request, where that is known."""
    if max(claim.requested_bytes, rounded) < least:
        raise Invalid(
            f"{what} needs {exact_size(least)}, and the claim asks for "
            f"{exact_size(claim.requested_bytes)}. {REMAKE_CLAIM} with at least that much."
        )
