"""The fields of Kubernetes objects that Moorage reads.

Everything else is dropped as it is decoded, which keeps caches small. That is safe because objects
are patched, and the sidecar's updates read the whole object afresh.
"""

from typing import Any, ClassVar, NamedTuple

import msgspec

from moorage.util.quantity import bytes_in


class Api(NamedTuple):
    version: str
    kind: str
    plural: str


class Key(NamedTuple):
    namespace: str  # empty for a cluster-scoped object
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Part(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    pass


class OwnerReference(Part, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class Metadata(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Part, frozen=True):
    api: ClassVar[Api]
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    def reference(self) -> dict[str, str]:
        namespace = {"namespace": self.metadata.namespace} if self.metadata.namespace else {}
        identity = {"name": self.name, "uid": self.uid, **namespace}
        return {"apiVersion": self.api.version, "kind": self.api.kind, **identity}


class OrderObject(Object, frozen=True):
    """One that tells nodes what to do with some volumes, whose records then name it."""

    @property
    def order(self) -> str:
        """The ID that the records know it by."""
        return self.uid.replace("-", "")[:16]


class Reference(Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


class Condition(Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Storage(Part, frozen=True):
    """A resource list, of which only storage matters."""

    storage: str = "0"

    @property
    def bytes(self) -> int:
        return bytes_in(self.storage)


Body = dict[str, Any]
