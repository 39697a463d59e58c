"""Nodes, pods, Secrets, Events and Leases."""

from moorage.kube.objects import Api, Condition, Key, Object, Part
from moorage.kube.selectors import NodeSelector

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"

_LEAVING = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")


class Taint(Part, frozen=True):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Part, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Part, frozen=True):
    allocatable: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    api = Api("v1", "Node", "nodes")
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def is_draining(self) -> bool:
        """Whether it is cordoned, or tainted by an autoscaler that is about to evict its pods."""
        return self.spec.unschedulable or any(one.key in _LEAVING for one in self.spec.taints)

    @property
    def not_ready(self) -> Condition | None:
        """Its Ready condition, if that is False or Unknown."""
        ready = (one for one in self.status.conditions if one.type == "Ready")
        return next((one for one in ready if one.status != "True"), None)

    @property
    def is_off(self) -> bool:
        """Whether someone has said that it is shut down, and its kubelet is silent too."""
        return bool(self.not_ready) and any(one.key == OUT_OF_SERVICE for one in self.spec.taints)


class Toleration(Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class NodeAffinity(Part, frozen=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class Affinity(Part, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class ClaimSource(Part, frozen=True):
    claim_name: str


class PodVolume(Part, frozen=True):
    name: str
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Part | None = None


class Requests(Part, frozen=True):
    requests: dict[str, str] = {}


class Container(Part, frozen=True):
    resources: Requests = Requests()
    restart_policy: str = ""


class PodSpec(Part, frozen=True):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requests = Requests()
    overhead: dict[str, str] = {}
    priority: int = 0
    preemption_policy: str = ""


class PodStatus(Part, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""


class Pod(Object, frozen=True):
    api = Api("v1", "Pod", "pods")
    spec: PodSpec
    status: PodStatus = PodStatus()

    def claim_keys(self) -> list[Key]:
        names = {
            source.claim_name if source else f"{self.name}-{volume.name}"
            for volume in self.spec.volumes
            if (source := volume.persistent_volume_claim) or volume.ephemeral is not None
        }
        return [Key(self.metadata.namespace, name) for name in sorted(names)]

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def unscheduled_reason(self) -> str:
        """The reason for the scheduler's last failure: Unschedulable, SchedulerError, or none."""
        failed = (
            c for c in self.status.conditions if (c.type, c.status) == ("PodScheduled", "False")
        )
        return next((condition.reason for condition in failed), "")

    @property
    def preempting_on(self) -> str:
        """The node from which the scheduler is evicting pods to make room for this one."""
        return self.status.nominated_node_name if self.unscheduled_reason == "Unschedulable" else ""

    @property
    def preempted(self) -> bool:
        """Whether the pod is terminating to make room for another pod."""
        return self.deleting and any(
            condition.reason == "PreemptionByScheduler" for condition in self.status.conditions
        )

    @property
    def has_priority(self) -> bool:
        """Whether the scheduler may evict pods of the default priority for this one."""
        return self.spec.priority > 0 and self.spec.preemption_policy != "Never"


class Secret(Object, frozen=True):
    api = Api("v1", "Secret", "secrets")
    data: dict[str, bytes] = {}


class Event(Object, frozen=True):
    api = Api("v1", "Event", "events")
    reason: str = ""
    message: str = ""


class LeaseSpec(Part, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    lease_transitions: int = 0
    renew_time: str | None = None


class Lease(Object, frozen=True):
    api = Api("coordination.k8s.io/v1", "Lease", "leases")
    spec: LeaseSpec = LeaseSpec()
