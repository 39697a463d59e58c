"""Publishes CSIStorageCapacity, one for each class and topology segment, as upstream does."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api import names
from moorage.csi.client import DriverError
from moorage.csi.proto import csi_pb2 as csi
from moorage.kube.client import Kube, Selector
from moorage.kube.informer import Informer
from moorage.kube.objects import Api, Body, Key, Object, OwnerReference
from moorage.kube.queue import WorkQueue
from moorage.kube.storage import Capacity, StorageClass
from moorage.node.context import Context
from moorage.util.errors import Invalid
from moorage.util.quantity import bytes_in, exact_size

Segment = frozenset[tuple[str, str]]

_MANAGER = "external-provisioner"


class CapacityKey(NamedTuple):
    storage_class: str
    segment: Segment

    def __str__(self) -> str:
        return f"of class {self.storage_class}"


class Sizes(NamedTuple):
    capacity: int | None
    largest: int | None


def manager_label(node: str | None) -> str:
    """The managed-by label. It is upstream's, so that either can take over the other's objects."""
    full = f"{_MANAGER}-{node}" if node else _MANAGER
    if not node or len(full) <= 63:
        return full
    if len(node) <= 52:
        return f"{_MANAGER[: 53 - len(node)]}-{_fnv(_MANAGER)}-{node}"
    return f"{_MANAGER}-{_fnv(full)}"


async def find_owner(kube: Kube, pod: str | None, level: int) -> OwnerReference | None:
    """The capacity objects' owner: at level 0 the pod, at 1 its DaemonSet, and at -1 nobody."""
    if level < 0:
        return None
    if not pod:
        raise Invalid(
            "An owner for capacity needs $POD_NAME. Or give --capacity-ownerref-level=-1."
        )
    owner = OwnerReference("v1", "Pod", pod, uid="")
    for step in range(max(level, 1)):

        class Owned(Object, frozen=True):
            api = Api(owner.api_version, owner.kind, f"{owner.kind.lower()}s")

        key = Key(kube.namespace, owner.name)
        if (found := await kube.get(Owned, key)) is None:
            raise Invalid(f"There is no {owner.kind} {key} to own capacity.")
        if level == 0:
            return OwnerReference("v1", "Pod", pod, found.uid, controller=True)
        controllers = [one for one in found.metadata.owner_references if one.controller]
        if not controllers:
            raise Invalid(
                f"{owner.kind} {owner.name} has no controller. "
                f"Give --capacity-ownerref-level={step} or less."
            )
        owner = controllers[0]
    return owner


class CapacityPublisher:
    """The reconciler of capacity objects. Run `published`, and `queue` once that has synced."""

    def __init__(
        self,
        context: Context,
        owner: OwnerReference | None,
        segments_for: Callable[[StorageClass], Iterable[Segment]],
    ) -> None:
        self.queue = WorkQueue("csistoragecapacity", self._reconcile, context.options, self._pool)
        self._context, self._owner, self._segments_for = context, owner, segments_for
        self._labels = {
            names.CAPACITY_DRIVER_LABEL: context.driver.name,
            names.CAPACITY_MANAGER_LABEL: manager_label(context.node),
        }
        labels = ",".join(f"{key}={value}" for key, value in self._labels.items())
        selector = Selector(labels=labels, namespace=context.kube.namespace)
        self.published = Informer(context.kube, Capacity, selector)
        self._by_key = self.published.index(lambda capacity: [_key_of(capacity)])
        # Kept between refreshes, so that the echo of our own write doesn't measure again.
        self._sizes: dict[CapacityKey, Sizes] = {}
        self._stale: set[CapacityKey] = set()
        self.published.on_object(lambda capacity: self.queue.add(_key_of(capacity)))
        context.classes.on_object(lambda _: self.refresh())

    def refresh(self, which: Callable[[CapacityKey], bool] = lambda key: True) -> None:
        """Measure the chosen capacities again, and publish those that changed."""
        wanted = {key for one in self._context.classes for key in self._keys(one)}
        for key in filter(which, wanted | set(map(_key_of, self.published))):
            self._stale.add(key)
            self.queue.add(key)

    def _keys(self, storage_class: StorageClass) -> set[CapacityKey]:
        if storage_class.provisioner != self._context.driver.name:
            return set()
        return {CapacityKey(storage_class.name, one) for one in self._segments_for(storage_class)}

    def _pool(self, key: CapacityKey) -> str:
        storage_class = self._context.classes.named(key.storage_class)
        return self._context.profile.pool_of_class(storage_class) if storage_class else ""

    async def _reconcile(self, key: CapacityKey) -> None:
        if key in self._stale:
            self._stale.remove(key)
            self._sizes.pop(key, None)
        existing = self._by_key[key]
        existing.sort(key=lambda one: (one.metadata.creation_timestamp, one.name))
        storage_class = self._context.classes.named(key.storage_class)
        if storage_class and key in self._keys(storage_class):
            if key not in self._sizes:
                self._sizes[key] = await self._measure(storage_class, key.segment)
            await self._publish(key, existing.pop(0) if existing else None)
        else:
            self._sizes.pop(key, None)
        for unwanted in existing:
            await self._context.kube.delete(unwanted)

    async def _measure(self, storage_class: StorageClass, segment: Segment) -> Sizes:
        request = csi.GetCapacityRequest(
            parameters=storage_class.parameters,
            accessible_topology=csi.Topology(segments=dict(segment)),
        )
        try:
            reply = await self._context.driver.client.get_capacity(request)
        except DriverError as error:
            if error.code in self._context.profile.invalid_class_codes:
                return Sizes(0, 0)  # so that no pod is drawn here
            raise
        largest = reply.maximum_volume_size.value if reply.HasField("maximum_volume_size") else None
        return Sizes(reply.available_capacity, largest)

    async def _publish(self, key: CapacityKey, existing: Capacity | None) -> None:
        kube, sizes = self._context.kube, self._sizes[key]
        capacity, largest = (None if size is None else exact_size(size) for size in sizes)
        body: Body = {"metadata": {}, "capacity": capacity, "maximumVolumeSize": largest}
        had = existing.metadata.owner_references if existing else ()
        if (owners := self._with_owner(had)) != had:
            body["metadata"]["ownerReferences"] = owners
        if existing is None:
            body["metadata"] |= {"generateName": "csisc-", "namespace": kube.namespace}
            body["metadata"] |= {"labels": self._labels}
            body["storageClassName"] = key.storage_class
            body["nodeTopology"] = {"matchLabels": dict(key.segment)}
            await self.published.catch_up(await kube.create(Capacity, body))
        elif owners != had or _sizes_of(existing) != sizes:
            await self.published.catch_up(await kube.patch(existing, body))

    def _with_owner(self, owners: tuple[OwnerReference, ...]) -> tuple[OwnerReference, ...]:
        if self._owner is None or any(owner.uid == self._owner.uid for owner in owners):
            return owners
        # The API allows one controller, so an earlier one stays on as a plain owner.
        return (*(replace(owner, controller=False) for owner in owners), self._owner)


def _key_of(capacity: Capacity) -> CapacityKey:
    segment = frozenset(capacity.node_topology.match_labels.items())
    return CapacityKey(capacity.storage_class_name, segment)


def _sizes_of(capacity: Capacity) -> Sizes:
    quantities = capacity.capacity, capacity.maximum_volume_size
    return Sizes(*(None if one is None else bytes_in(one) for one in quantities))


def _fnv(text: str) -> str:
    value = 0x811C9DC5
    for byte in text.encode():
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return f"{value:08x}"
