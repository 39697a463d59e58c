"""The existing PVs that the scheduler would bind a pod's claims to, on each node."""

from collections import defaultdict
from collections.abc import Iterable

from moorage.kube.core import Node
from moorage.kube.storage import Claim, PersistentVolume


class MatchingVolumes:
    """The available PVs that suit one claim, indexed by the node labels that they require."""

    def __init__(self, claim: Claim, available: Iterable[PersistentVolume]) -> None:
        self.claim = claim
        self._by_label: defaultdict[tuple[str, str] | None, list[PersistentVolume]]
        self._by_label = defaultdict(list)
        selector = claim.spec.selector
        for volume in available:
            if volume.suits(claim) and (selector is None or selector.matches(volume.labels)):
                for label in _required_labels(volume):
                    self._by_label[label].append(volume)

    def __bool__(self) -> bool:
        return bool(self._by_label)

    def on(self, node: Node) -> list[PersistentVolume]:
        return [
            volume
            for label in (None, *node.labels.items())
            for volume in self._by_label.get(label, ())
            if volume.reachable_from(node.name, node.labels)
        ]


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
