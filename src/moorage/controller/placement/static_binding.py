"""The existing PVs that the scheduler would bind a pod's claims to, on each node."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from moorage.kube.core import Node
from moorage.kube.informer import Index
from moorage.kube.storage import Claim, PersistentVolume


def availability_keys(volume: PersistentVolume) -> list[Hashable]:
    """A free PV's class, alone and with each of the node labels by which the PV is reached."""
    if volume.status.phase != "Available" or volume.spec.claim_ref or volume.deleting:
        return []
    return [volume.class_name, *((volume.class_name, one) for one in _required_labels(volume))]


@dataclass(frozen=True)
class MatchingVolumes:
    """The available PVs that suit one claim, as the cache has them when it is asked."""

    claim: Claim
    available: Index[PersistentVolume] = field(compare=False)  # by `availability_keys`

    def __bool__(self) -> bool:
        return any(map(self._suits, self.available[self.claim.class_name]))

    def on(self, node: Node) -> list[PersistentVolume]:
        class_name = self.claim.class_name
        return [
            volume
            for label in (None, *node.labels.items())
            for volume in self.available[class_name, label]
            if self._suits(volume) and volume.reachable_from(node.name, node.labels)
        ]

    def _suits(self, volume: PersistentVolume) -> bool:
        selector = self.claim.spec.selector
        return volume.suits(self.claim) and (selector is None or selector.matches(volume.labels))


def bound_on(node: Node, matches: Iterable[MatchingVolumes]) -> set[str]:
    """The UIDs of the claims that would get a PV there. Smallest takes smallest, as upstream."""
    taken: dict[str, str] = {}  # PV's name to claim's UID
    for match in sorted(matches, key=lambda one: one.claim.requested_bytes):
        # The scheduler looks for no PV once a claim selects the node.
        if match.claim.selected_node != node.name:
            free = [volume for volume in match.on(node) if volume.name not in taken]
            if free:
                taken[min(free, key=lambda one: one.spec.capacity.bytes).name] = match.claim.uid
    return set(taken.values())


def _required_labels(volume: PersistentVolume) -> set[tuple[str, str] | None]:
    """Labels of which a node needs one to reach the PV. None stands for any node."""
    required = volume.spec.node_affinity.required
    labels: set[tuple[str, str] | None] = set() if required else {None}
    for term in required.node_selector_terms if required else ():
        rule = next((rule for rule in term.match_expressions if rule.operator == "In"), None)
        labels.update([(rule.key, value) for value in rule.values] if rule else [None])
    return labels
