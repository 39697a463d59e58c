"""Which size a claim's volume should be grown to next, by the rules of Kubernetes 1.34."""

from moorage.kube.storage import Claim

IN_PROGRESS = "ControllerResizeInProgress"
INFEASIBLE = "ControllerResizeInfeasible"
NODE_PENDING = "NodeResizePending"
NODE_IN_PROGRESS = "NodeResizeInProgress"
NODE_INFEASIBLE = "NodeResizeInfeasible"

RESIZING = "Resizing"
RESIZE_ERROR = "ControllerResizeError"
FILESYSTEM_PENDING = "FileSystemResizePending"
CONDITIONS = (RESIZING, RESIZE_ERROR, FILESYSTEM_PENDING, "NodeResizeError")


def state(claim: Claim) -> str | None:
    return claim.status.allocated_resource_statuses.get("storage")


def has_condition(claim: Claim, kind: str) -> bool:
    return any(condition.type == kind for condition in claim.status.conditions)


def target(claim: Claim, volume_bytes: int, *, node_only: bool = False) -> int | None:
    """The size to ask of the driver, or None if nothing is due or it is kubelet's turn."""
    request, now = claim.requested_bytes, state(claim)
    if claim.status.phase != "Bound" or request <= claim.status.capacity.bytes:
        return None
    # The size that was last asked of the driver. It stands while that call may still be running.
    allocated = claim.status.allocated_resources.bytes or request
    if now == IN_PROGRESS:
        return request if has_condition(claim, RESIZE_ERROR) else allocated
    if now in (NODE_PENDING, NODE_IN_PROGRESS):
        return None if volume_bytes >= allocated else allocated
    if now == NODE_INFEASIBLE:
        # Kubelet can't do it. Only a different request gives it something new to try.
        changed = request != allocated and (node_only or request > allocated)
        return request if changed else None
    if now is None and volume_bytes >= request and has_condition(claim, FILESYSTEM_PENDING):
        return None
    return request
