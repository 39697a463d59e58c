"""The provisioner, snapshotter and resizer, each run only if the driver can do its job."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from grpc.aio import Channel

from moorage.api import names
from moorage.csi.capabilities import Capability, Driver
from moorage.csi.client import DriverClient
from moorage.kube.client import ApiError, Selector
from moorage.kube.core import Node
from moorage.kube.election import Election, LeaseTiming, own_identity
from moorage.kube.events import Recorder
from moorage.kube.informer import Informer, run_when_synced
from moorage.kube.objects import Key
from moorage.kube.queue import QueueOptions
from moorage.kube.snapshots import MANAGED_BY, Content, Snapshot
from moorage.kube.source_protection import (
    CLONE_FINALIZER,
    RESTORE_FINALIZER,
    Guard,
    cloned_from,
    restored_from,
)
from moorage.kube.storage import Attachment, Claim, CsiNode, PersistentVolume, StorageClass
from moorage.node.capacity import Segment, find_owner
from moorage.node.context import Context
from moorage.node.reclaimer import Reclaimer
from moorage.node.resizer import Resizer
from moorage.node.snapshotter import Snapshotter
from moorage.sidecar import topology
from moorage.sidecar.capacity_poller import CapacityPoller
from moorage.sidecar.profile import ForeignProfile, SidecarProfile
from moorage.sidecar.provisioner import SidecarProvisioner
from moorage.sidecar.roles import SidecarKube
from moorage.sidecar.settings import Settings
from moorage.util.aio import Throttle, forever, run_together
from moorage.util.errors import Invalid, Unavailable

_Loop = Coroutine[Any, Any, None]


class SidecarManager:
    def __init__(self, settings: Settings, channel: Channel, driver: Driver, node: str) -> None:
        self.running = False
        self._settings, self._channel, self._driver, self._node = settings, channel, driver, node
        self._kube = kube = self._connect(settings.kube_api_qps, settings.kube_api_burst)
        events, classes = Recorder(kube, driver.name, node), Informer(kube, StorageClass)
        caches = Informer(kube, Claim), Informer(kube, PersistentVolume), classes
        profile_type = SidecarProfile if driver.name == names.DRIVER else ForeignProfile
        profile = profile_type(settings, kube, classes)
        self._shared = Context(kube, events, driver, node, *caches, self._is_here, profile)
        self._registrations, self._nodes = Informer(kube, CsiNode), Informer(kube, Node)
        if settings.enable_capacity and Capability.GET_CAPACITY not in driver.capabilities:
            raise Invalid(f"Remove --enable-capacity: {driver.name} has no GET_CAPACITY.")

    async def run(self) -> None:
        shared, can = self._shared, self._driver.capabilities
        # Upstream's leases, so that neither works while the other does, as in a rolling change.
        name = re.sub(r"[^a-zA-Z0-9-]", "-", self._driver.name)
        by_lease = {}
        informers: set[Informer[Any]] = set()  # only those that the jobs' own roles allow
        if Capability.CREATE_DELETE_VOLUME in can:
            by_lease[name] = self._provision
            informers |= {shared.claims, shared.volumes, shared.classes}
        if Capability.CREATE_DELETE_SNAPSHOT in can:
            by_lease[f"external-snapshotter-leader-{name}"] = self._snapshot
        if Capability.EXPAND_VOLUME in can or self._driver.expands_on_node:
            by_lease[f"external-resizer-{name}"] = self._resize
            informers |= {shared.claims, shared.volumes}

        async def work() -> None:
            self.running = True
            await run_together(forever(), *(self._elected(*one) for one in by_lease.items()))

        await run_together(shared.events.run(), run_when_synced(list(informers), work))

    async def _elected(self, lease: str, reconciler: Callable[[], _Loop]) -> None:
        settings = self._settings
        if not settings.leader_election:
            return await reconciler()
        kube = self._connect(0, 0)  # a busy queue must not delay a renewal
        timing = LeaseTiming(
            settings.leader_election_lease_duration,
            settings.leader_election_renew_deadline,
            settings.leader_election_retry_period,
        )
        key = Key(settings.leader_election_namespace or kube.namespace, lease.lower())
        await Election(kube, key, own_identity(), timing).run(reconciler)
        raise Unavailable(f"The lease {key} was lost.")

    async def _provision(self) -> None:
        settings, kube = self._settings, self._kube
        context = self._context(timeout=10, workers=settings.worker_threads or 100)
        attachments = Informer(kube, Attachment)
        informers: list[Informer[Any]] = []
        if self._driver.has_topology and not self._node:
            informers += [self._registrations, self._nodes]
        if Capability.PUBLISH_UNPUBLISH_VOLUME in self._driver.capabilities:
            informers.append(attachments)

        async def work() -> None:
            attached = attachments.index(lambda one: [one.spec.source.persistent_volume_name])
            reclaimer = Reclaimer(context, lambda volume: bool(attached[volume.name]))

            def attachment_changed(attachment: Attachment) -> None:
                if volume := context.volumes.named(attachment.spec.source.persistent_volume_name):
                    reclaimer.consider(volume)

            attachments.on_object(attachment_changed)
            capacity = await self._capacity_poller(context) if settings.enable_capacity else None
            provisioner = SidecarProvisioner(context, settings, self._segments_by_node, capacity)
            await run_together(
                provisioner.queue.run(),
                reclaimer.queue.run(),
                self._resync(context.claims, provisioner.consider),
                self._guard_sources(context, provisioner.is_mine),
                capacity.run() if capacity else forever(),
            )

        await run_when_synced(informers, work)

    async def _capacity_poller(self, context: Context) -> CapacityPoller:
        settings = self._settings
        kube = self._connect(settings.kube_api_capacity_qps, settings.kube_api_capacity_burst)
        options = replace(context.options, workers=settings.capacity_threads)
        owner = await find_owner(kube, os.environ.get("POD_NAME"), settings.capacity_ownerref_level)
        context = replace(context, kube=kube, options=options)
        return CapacityPoller(context, settings, owner, self._segments_by_node)

    async def _guard_sources(self, context: Context, is_mine: Callable[[Claim], bool]) -> None:
        kube, claims, can = self._kube, context.claims, self._driver.capabilities
        options = replace(context.options, workers=self._settings.cloning_protection_threads)
        loops = [forever()]
        if Capability.CLONE_VOLUME in can:
            clones = Guard(kube, CLONE_FINALIZER, claims, claims, cloned_from, is_mine, options)
            loops.append(clones.queue.run())
        if Capability.CREATE_DELETE_SNAPSHOT in can:
            sources = Informer(kube, Snapshot, optional=True)
            guard = Guard(kube, RESTORE_FINALIZER, sources, claims, restored_from, is_mine, options)
            loops += [self._watch_once_allowed(sources), guard.queue.run()]
        await run_together(*loops)

    async def _watch_once_allowed(self, sources: Informer[Snapshot]) -> None:
        """Upstream's provisioner has had this watch in its role only since v6.2."""
        while True:
            with contextlib.suppress(ApiError):
                if await self._kube.may_protect(Snapshot, "watch"):
                    break
            await asyncio.sleep(self._settings.retry_interval_start)
        await sources.run()

    async def _snapshot(self) -> None:
        context = self._context(timeout=60, workers=self._settings.worker_threads or 10)
        selector = Selector(labels=f"{MANAGED_BY}={self._node}" if self._node else "")
        contents = Informer(self._kube, Content, selector, optional=True)
        await run_together(contents.run(), Snapshotter(context, contents).queue.run())

    async def _resize(self) -> None:
        context = self._context(timeout=10, workers=self._settings.workers)
        resizer = Resizer(context)
        await run_together(resizer.queue.run(), self._resync(context.claims, resizer.consider))

    async def _resync(self, claims: Informer[Claim], consider: Callable[[Claim], None]) -> None:
        while self._settings.resync_period:
            await asyncio.sleep(self._settings.resync_period)
            for claim in claims:
                consider(claim)
        await forever()

    def _context(self, timeout: float, workers: int) -> Context:
        settings = self._settings
        client = DriverClient(self._channel, settings.timeout or timeout, self._driver.name)
        options = QueueOptions(workers, settings.retry_interval_start, settings.retry_interval_max)
        return replace(self._shared, driver=replace(self._driver, client=client), options=options)

    def _connect(self, rate: float, burst: int) -> SidecarKube:
        kubeconfig = Path(self._settings.kubeconfig) if self._settings.kubeconfig else None
        throttle = Throttle(rate, burst) if rate > 0 else None
        return SidecarKube(kubeconfig, os.environ.get("NAMESPACE"), throttle)

    def _segments_by_node(self) -> Mapping[str, Segment]:
        if self._node:
            return {self._node: frozenset(self._driver.topology.items())}
        if not self._driver.has_topology:
            return {"": frozenset()}  # one segment that every node matches
        return topology.registered_segments(self._driver.name, self._registrations, self._nodes)

    def _is_here(self, volume: PersistentVolume) -> bool:
        return not self._node or volume.reachable_from(self._node, self._driver.topology)
