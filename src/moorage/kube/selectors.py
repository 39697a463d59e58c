"""Node selectors, as PVs, pods and classes write them."""

from collections.abc import Iterable, Mapping

from moorage.kube.objects import Body, Part


class Requirement(Part, frozen=True):
    key: str
    operator: str = "In"  # a class's allowedTopologies leaves it out
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
            case "Gt" | "Lt" if value is not None:
                try:
                    difference = int(value) - int(self.values[0])
                except (ValueError, IndexError):
                    return False
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


class NodeSelectorTerm(Part, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Part, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def matches(self, node: str, labels: Mapping[str, str]) -> bool:
        return any(
            (term.match_expressions or term.match_fields)
            and all(rule.matches(labels) for rule in term.match_expressions)
            and all(rule.matches({"metadata.name": node}) for rule in term.match_fields)
            for term in self.node_selector_terms
        )


class TopologyTerm(Part, frozen=True):
    match_label_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(rule.matches(labels) for rule in self.match_label_expressions)


def node_affinity(segments: Iterable[Mapping[str, str]]) -> Body | None:
    """A PV's nodeAffinity for the nodes that have all the labels of one of the segments."""
    terms = [
        {
            "matchExpressions": [
                {"key": k, "operator": "In", "values": [one[k]]} for k in sorted(one)
            ]
        }
        for one in segments
    ]
    return {"required": {"nodeSelectorTerms": terms}} if terms else None
