"""Finds the agents that have stopped, and whose reports are therefore out of date."""

from moorage.admin.cluster_state import ClusterState
from moorage.api import names
from moorage.kube.client import ApiError, Selector
from moorage.kube.core import Lease, Node, PodSpec
from moorage.kube.objects import Api, Key, Object, Part
from moorage.kube.timestamps import age

_AGENTS = Selector(labels="app.kubernetes.io/name=moorage,app.kubernetes.io/component=node")
_KUBELET_LEASES = "kube-node-lease"
_DOWN_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")


class Waiting(Part, frozen=True):
    reason: str = ""
    message: str = ""


class ContainerState(Part, frozen=True):
    waiting: Waiting = Waiting()


class ContainerStatus(Part, frozen=True):
    ready: bool = False
    state: ContainerState = ContainerState()


class AgentStatus(Part, frozen=True):
    container_statuses: tuple[ContainerStatus, ...] = (ContainerStatus(),)


class AgentPod(Object, frozen=True):
    api = Api("v1", "Pod", "pods")
    spec: PodSpec
    status: AgentStatus = AgentStatus()

    @property
    def ready(self) -> bool:
        return all(container.ready for container in self.status.container_statuses)

    @property
    def waiting_reason(self) -> str:
        """Kubelet's reason for not having started the pod, if it gives one."""
        waits = (container.state.waiting for container in self.status.container_statuses)
        return " ".join(wait.message or wait.reason for wait in waits).strip()


async def agent_pods(cluster: ClusterState) -> dict[str, AgentPod]:
    """The agents' pods, by node. An agent need not run in a pod."""
    # A tenant's pod may have an agent's labels, so the namespace counts too.
    pods, ours = (await cluster.kube.list(AgentPod, _AGENTS))[0], cluster.namespaces
    return {pod.spec.node_name: pod for pod in pods if not ours or pod.key.namespace in ours}


async def stopped_agents(cluster: ClusterState) -> dict[str, str]:
    """The nodes that have a report and no live agent, each with a sentence that says so."""
    pods = await agent_pods(cluster)
    leases, found = await _leases(cluster, [_KUBELET_LEASES, *cluster.namespaces]), {}
    for node in cluster.nodes:
        if report := cluster.reports.named(node.name):
            lease = leases.get(Key(report.status.namespace, names.agent_lease(node.name)))
            kubelet = leases.get(Key(_KUBELET_LEASES, node.name))
            if reason := why_stopped(node, pods.get(node.name), lease, kubelet):
                found[node.name] = reason
    return found


def why_stopped(
    node: Node, pod: AgentPod | None, lease: Lease | None, kubelet: Lease | None
) -> str:
    if pod and not pod.ready:
        return "Its agent is not ready."
    down = any(taint.key in _DOWN_TAINTS for taint in node.spec.taints)
    if lease is None or (pod and lease.spec.holder_identity != pod.name):  # an older agent
        return "Its node is not Ready." if down else ""
    # This machine's clock may be off. Kubelet's Lease is written by the agent's.
    skew = age(kubelet.spec.renew_time) if kubelet and not down else 0
    if age(lease.spec.renew_time) - skew > lease.spec.lease_duration_seconds:
        return f"Its agent was last heard from at {(lease.spec.renew_time or '')[:19]}Z."
    return ""


async def _leases(cluster: ClusterState, namespaces: list[str]) -> dict[Key, Lease]:
    leases: list[Lease] = []
    for namespace in namespaces:
        try:
            leases += (await cluster.kube.list(Lease, Selector(namespace=namespace)))[0]
        except ApiError as error:
            if error.code != 403:  # the pods still tell someone who may not list Leases
                raise
    return {lease.key: lease for lease in leases}
