"""The kinds of object, and the fields, that only the admin commands read."""

from moorage.kube.core import PodSpec
from moorage.kube.objects import Api, Object, Part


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
    def complaint(self) -> str:
        """Why kubelet hasn't started it, if it says."""
        waits = (container.state.waiting for container in self.status.container_statuses)
        return " ".join(wait.message or wait.reason for wait in waits).strip()


class Named(Part, frozen=True):
    name: str


class CsiNodeSpec(Part, frozen=True):
    drivers: tuple[Named, ...] | None = None


class CsiNode(Object, frozen=True):
    api = Api("storage.k8s.io/v1", "CSINode", "csinodes")
    spec: CsiNodeSpec = CsiNodeSpec()


class ClusterRole(Object, frozen=True):
    api = Api("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles")


class Definition(Object, frozen=True):
    api = Api("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
