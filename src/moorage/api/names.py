"""The names that Moorage and Kubernetes agree on."""

import hashlib
import re

from moorage.util.errors import Invalid

DRIVER = "csi.moorage.dev"
CONTROLLER_LEASE = "moorage-controller"

# The topology key, and the label that routes an object to its node.
NODE_LABEL = "moorage.dev/node"
ADMISSION = "moorage.dev/admission"
PROPOSAL = "moorage.dev/proposal"
NUDGE = "moorage.dev/nudge"
# On a NodeStorage, followed by a pool's name: the admin's word to give up what that is missing.
FORGET_PREFIX = "forget.moorage.dev/"
# On a NodeStorage that is too long to list every orphan: the NAMESPACE/CLAIM/NAME to start at.
ORPHANS_FROM = "moorage.dev/orphans-from"
# On a snapshot and its content: when its data was found to have been given up.
GIVEN_UP = "moorage.dev/given-up"
# Among a PV's volumeAttributes: the identity of the pool, or the disk, that holds its volume.
STORAGE_ID = "storageId"

SELECTED_NODE = "volume.kubernetes.io/selected-node"
PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
PROVISIONER_FINALIZER = "external-provisioner.volume.kubernetes.io/finalizer"
CAPACITY_DRIVER_LABEL = "csi.storage.k8s.io/drivername"
CAPACITY_MANAGER_LABEL = "csi.storage.k8s.io/managed-by"

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_NODE_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,251}[A-Za-z0-9])?")


def node_label(node: str) -> str:
    """The node's name as a label value. PVs store the result, so it must never change."""
    if _LABEL_VALUE.fullmatch(node):
        return node
    # No node's name has an underscore, so this can't be some other node's label.
    return f"{node[:46]}_{hashlib.sha256(node.encode()).hexdigest()[:16]}"


def agent_lease(node: str) -> str:
    """The name of the Lease by which the node's agent shows that it is alive."""
    label = node_label(node)
    return f"moorage-node-{label.rpartition('_')[2]}"


def name_in(handle: str) -> str:
    """A volume's or a snapshot's name in its node's report."""
    return handle.rpartition(":")[2]


def pool_in(handle: str) -> str:
    """The pool's name when the volume or snapshot was made."""
    return handle.rpartition(":")[0].rpartition(":")[2]


def group_handle(name: str) -> str:
    """A group snapshot's ID. Its members may be in several pools, so it names none."""
    return f"g1:{name}"


def member_name(group: str, index: int) -> str:
    """The name that is asked for a group's snapshot. The chart's policy knows a member by it."""
    return f"{group}-{index}"


def is_shortened(label: str) -> bool:
    return "_" in label


def check_node_name(node: str) -> str:
    if not _NODE_NAME.fullmatch(node):
        raise Invalid(
            f"{node!r} is not a node's name. Give --node-name as `kubectl get nodes` shows it: "
            "1 to 253 letters, digits, dots and dashes."
        )
    return node
