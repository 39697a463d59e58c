"""What a move must know of pods: whether they can be evicted, and where they could run."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from moorage.controller.placement.planner import scheduler_unfit_reason
from moorage.controller.placement.preemption import needs_eviction
from moorage.kube.core import Affinity, Node, Pod, PodSpec
from moorage.kube.objects import Api, Object, Part
from moorage.kube.storage import LabelSelector


class Term(Part, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None

    def selects(self, owner: Pod, other: Pod) -> bool:
        """Namespaces' labels aren't read, so any selector of them counts as selecting all."""
        scope = self.namespaces or (owner.key.namespace,)
        in_scope = self.namespace_selector is not None or other.key.namespace in scope
        return bool(in_scope and self.label_selector and self.label_selector.matches(other.labels))


class Terms(Part, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[Term, ...] = ()


class Spread(Term, frozen=True):
    max_skew: int = 1
    when_unsatisfiable: str = ""


class FullAffinity(Affinity, frozen=True):
    pod_affinity: Terms = Terms()
    pod_anti_affinity: Terms = Terms()


class FullPodSpec(PodSpec, frozen=True):
    affinity: FullAffinity = FullAffinity()
    topology_spread_constraints: tuple[Spread, ...] = ()


class FullPod(Pod, frozen=True):
    """A pod with its rules about other pods, which no cache has a use for."""

    spec: FullPodSpec

    def on(self, node: str) -> "FullPod":
        return replace(self, spec=replace(self.spec, node_name=node))


class BudgetSpec(Part, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Part, frozen=True):
    desired_healthy: int = 0
    expected_pods: int = 0


class Budget(Object, frozen=True):
    api = Api("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def covers(self, pod: Pod) -> bool:
        selector = self.spec.selector
        return pod.status.phase == "Running" and bool(selector and selector.matches(pod.labels))


def never_replaced(pods: Iterable[Pod]) -> str | None:
    """The reason why a pod wouldn't come back on another node, if there is one."""
    for pod in (pod for pod in pods if pod.spec.node_name and not pod.deleting):
        owner = next((one for one in pod.metadata.owner_references if one.controller), None)
        if owner is None or owner.kind == "Node":
            return f"Nothing would replace the pod {pod.name}. Delete it first."
    return None


def never_evicted(pods: Sequence[Pod], budgets: Sequence[Budget]) -> str | None:
    """The reason why budgets will never let these pods be down together, if there is one."""
    for pod in pods:
        if len(covering := [budget.name for budget in budgets if budget.covers(pod)]) > 1:
            return (
                f"The pod {pod.name} has the PodDisruptionBudgets {' and '.join(covering)}, and "
                "Kubernetes evicts no pod that has two. Remove one."
            )
    for budget in budgets:
        covered, status = [pod.name for pod in pods if budget.covers(pod)], budget.status
        if covered and 0 < status.expected_pods < status.desired_healthy + len(covered):
            return (
                f"The PodDisruptionBudget {budget.name} needs {status.desired_healthy} of its "
                f"{status.expected_pods} pods, so it never lets {', '.join(covered)} stop. "
                "Relax it, or add a replica."
            )
    return None


def unfit_reason(
    pod: FullPod, node: Node, others: Sequence[FullPod], nodes: Sequence[Node]
) -> str | None:
    """The reason why the scheduler would refuse the pod's successor on the node.

    `others` must hold the pods on that node, and those of the pod's namespace.
    """
    if any(owner.kind == "DaemonSet" for owner in pod.metadata.owner_references):
        return f"the pod {pod.name} is a DaemonSet's"
    if reason := scheduler_unfit_reason(pod.on(""), node):
        return reason
    labels = {one.name: one.labels for one in nodes}

    def domain(other: Pod, term: Term) -> str | None:
        return labels.get(other.spec.node_name, {}).get(term.topology_key)

    def beside(term: Term, other: Pod) -> bool:
        return domain(other, term) == node.labels.get(term.topology_key, ())

    for other in others:
        for owner, avoided in ((pod, other), (other, pod)):
            terms = _required(owner.spec.affinity.pod_anti_affinity)
            if any(term.selects(owner, avoided) and beside(term, other) for term in terms):
                return f"pod anti-affinity keeps {pod.name} away from {other.name}"
    for term in _required(pod.spec.affinity.pod_affinity):
        wanted = [other for other in others if term.selects(pod, other)]
        if wanted and not any(beside(term, other) for other in wanted):
            return f"pod affinity keeps {pod.name} beside {wanted[0].name}"
    for spread in pod.spec.topology_spread_constraints:
        if spread.when_unsatisfiable == "DoNotSchedule":
            counts = Counter(domain(one, spread) for one in others if spread.selects(pod, one))
            # As by default in the scheduler, a cordoned or tainted node counts as a domain.
            eligible = (one for one in nodes if _selects_node(pod, one))
            domains = {one.labels.get(spread.topology_key) for one in eligible} - {None}
            here = node.labels.get(spread.topology_key)
            least = min((counts[one] for one in domains), default=0)
            if here is None or counts[here] + spread.selects(pod, pod) - least > spread.max_skew:
                return f"it would break the topologySpreadConstraints of {pod.name}"
    if needs_eviction(pod, node, [other for other in others if other.spec.node_name == node.name]):
        return f"it lacks the resources that {pod.name} requests"
    return None


def _required(terms: Terms) -> tuple[Term, ...]:
    return terms.required_during_scheduling_ignored_during_execution


def _selects_node(pod: FullPod, node: Node) -> bool:
    return not scheduler_unfit_reason(pod.on(""), Node(node.metadata))
