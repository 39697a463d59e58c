"""Where a volume may be made: CreateVolume's topology requirement, by upstream's rules."""

import itertools
import re
import zlib
from collections.abc import Mapping

from moorage.csi.proto import csi_pb2 as csi
from moorage.kube.core import Node
from moorage.kube.informer import Informer
from moorage.kube.storage import CsiNode, StorageClass
from moorage.node.capacity import Segment
from moorage.util.errors import NoRoom, WrongState


def registered_segments(
    driver: str, registrations: Informer[CsiNode], nodes: Informer[Node]
) -> dict[str, Segment]:
    """The segment of each node where the driver has registered and kubelet has set its labels."""
    found = {}
    for registration in registrations:
        node = nodes.named(registration.name)
        for registered in registration.spec.drivers or ():
            keys = registered.topology_keys or ()
            if registered.name == driver and node and keys and node.labels.keys() >= set(keys):
                found[node.name] = frozenset((key, node.labels[key]) for key in keys)
    return found


def requirement(
    by_node: Mapping[str, Segment],
    storage_class: StorageClass,
    claim_name: str,
    selected: str | None,
    *,
    strict: bool,
    immediate_topology: bool,
) -> csi.TopologyRequirement | None:
    allowed = _flatten(storage_class)
    if selected:
        if selected not in by_node:
            raise NoRoom(f"The driver has reported no topology for the node {selected}.")
        here = by_node[selected]
        if not storage_class.allows(dict(here)):
            raise WrongState(
                f"Class {storage_class.name} leaves {selected} out of allowedTopologies."
            )
        alike = {one for one in by_node.values() if dict(one).keys() == dict(here).keys()}
        requisite = sorted({here} if strict else allowed or alike, key=sorted)
        first = next(index for index, segment in enumerate(requisite) if segment <= here)
    else:
        if not allowed and not immediate_topology:
            return None
        requisite = sorted(allowed or set(by_node.values()), key=sorted)
        if not requisite:
            raise WrongState("The driver has not registered on any node yet.")
        first = _spread(claim_name) % len(requisite)
    topologies = [csi.Topology(segments=dict(segment)) for segment in requisite]
    return csi.TopologyRequirement(
        requisite=topologies, preferred=topologies[first:] + topologies[:first]
    )


def _flatten(storage_class: StorageClass) -> set[Segment]:
    return {
        frozenset(pairs)
        for term in storage_class.allowed_topologies
        for pairs in itertools.product(
            *([(rule.key, value) for value in rule.values] for rule in term.match_label_expressions)
        )
    }


def _spread(claim_name: str) -> int:
    """A number that is consecutive for a StatefulSet's pods, and equal for one pod's claims."""
    member = re.fullmatch(r"(?:.*-)?([^-]+)-([0-9]+)", claim_name)
    name, ordinal = (member[1], int(member[2])) if member else (claim_name, 0)
    return zlib.crc32(name.encode()) + ordinal
