"""The eviction webhook: it holds a drain while a pod's volumes are copied ahead.

Each replica makes its own certificate, and adds it to the caBundle, so no Secret is needed.
"""

import asyncio
import base64
import logging
import re
import ssl
from collections.abc import Callable
from typing import Protocol
from urllib.parse import urlsplit

import msgspec

from moorage.api import rollback
from moorage.controller.caches import Caches
from moorage.controller.moves import drains
from moorage.kube import decoding
from moorage.kube.client import Kube, Selector
from moorage.kube.core import Pod
from moorage.kube.informer import Informer, run_when_synced
from moorage.kube.objects import Api, Key, Object, Part, Reference
from moorage.kube.queue import WorkQueue
from moorage.kube.timestamps import age
from moorage.util import http_server
from moorage.util.aio import run_together
from moorage.util.errors import Invalid, MoorageError
from moorage.util.http_server import Reply

log = logging.getLogger(__name__)

CONFIGURATION = "moorage-drain"
PATH = "/evictions"

_RETRY_WINDOW_SECONDS = 20  # kubectl asks again after 5 s, and cluster-autoscaler after 10
_MAX_CERTIFICATES = 16  # in the bundle. A running replica whose own is pushed out adds it again
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n", re.DOTALL)


class ClientConfig(Part, frozen=True):
    url: str = ""
    service: Reference | None = None
    ca_bundle: bytes = b""

    @property
    def host(self) -> str:
        if self.service:
            return f"{self.service.name}.{self.service.namespace}.svc"
        return urlsplit(self.url).hostname or ""


class Webhook(Part, frozen=True):
    client_config: ClientConfig


class Configuration(Object, frozen=True):
    api = Api(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    )
    webhooks: tuple[Webhook, ...] = ()


class Identity(Protocol):
    certificate: str

    def server_context(self) -> ssl.SSLContext: ...


class _DeleteOptions(Part, frozen=True):
    dry_run: tuple[str, ...] = ()
    preconditions: Reference | None = None


class _Eviction(Part, frozen=True):
    delete_options: _DeleteOptions | None = None


class _Request(Part, frozen=True):
    uid: str
    namespace: str = ""
    name: str = ""
    dry_run: bool = False
    object: _Eviction | None = None

    @property
    def is_dry_run(self) -> bool:
        options = self.object and self.object.delete_options
        return self.dry_run or bool(options and options.dry_run)

    @property
    def names_uid(self) -> bool:
        options = self.object and self.object.delete_options
        return bool(options and options.preconditions and options.preconditions.uid)


class _Refusal(Part, frozen=True):
    code: int
    reason: str
    message: str


class _Review(Part, frozen=True):
    request: _Request


class EvictionWebhook:
    def __init__(self, kube: Kube) -> None:
        self.caches: Caches | None = None  # while the controller's are filled
        self._kube = kube

    async def run(self, address: tuple[str, int], identity_for: Callable[[str], Identity]) -> None:
        """Serve, once the webhook's configuration says which name its caller will expect."""
        selector = Selector(fields=f"metadata.name={CONFIGURATION}")
        configurations = Informer(self._kube, Configuration, selector)
        known = asyncio.Event()
        configurations.on_change(lambda _, new: known.set() if new and new.webhooks else None)

        async def serve() -> None:
            while not (found := configurations.named(CONFIGURATION)) or not found.webhooks:
                await known.wait()
                known.clear()
            identity = await asyncio.to_thread(identity_for, found.webhooks[0].client_config.host)

            async def publish(_: str) -> None:
                if current := configurations.named(CONFIGURATION):
                    await self._publish(current, identity.certificate.encode())

            queue = WorkQueue("webhook-certificate", publish)
            configurations.on_object(lambda _: queue.add(CONFIGURATION))
            routes = {f"POST {PATH}": self._review}
            serving = http_server.serve(address, routes, identity.server_context())
            await run_together(serving, queue.run())

        await run_when_synced([configurations], serve)

    async def _publish(self, configuration: Configuration, certificate: bytes) -> None:
        for webhook in configuration.webhooks[:1]:
            trusted = _CERTIFICATE.findall(webhook.client_config.ca_bundle)
            if certificate not in trusted:
                bundle = b"".join([*trusted, certificate][-_MAX_CERTIFICATES:])
                path, value = "/webhooks/0/clientConfig/caBundle", base64.b64encode(bundle).decode()
                await self._kube.set_field(configuration, path, value)

    async def _review(self, body: bytes) -> Reply:
        try:
            request = decoding.decode(_Review, body).request
        except msgspec.DecodeError as error:
            raise Invalid(f"That is no AdmissionReview: {error}.") from None
        refusal = None
        try:
            if self.caches and not request.is_dry_run:
                refusal = await self._refusal(self.caches, request)
        except MoorageError as error:
            log.warning("The eviction of %s is let through. %s", request.name[:253], error)
        response = {"uid": request.uid, "allowed": refusal is None, "status": refusal}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return Reply(200, msgspec.json.encode({**review, "response": response}), "application/json")

    async def _refusal(self, caches: Caches, request: _Request) -> _Refusal | None:
        key = Key(request.namespace, request.name)
        predecessors = () if request.names_uid else _just_evicted(caches, key)
        if not predecessors and not _may_concern(caches, key.namespace):
            return None
        pod = await self._kube.get(Pod, key)
        node = caches.nodes.named(pod.spec.node_name) if pod else None
        # kubectl asks again by name, and would evict the successor that a StatefulSet has made.
        if (
            predecessors
            and not (pod and pod.uid in predecessors)
            and not (node and node.is_draining)
        ):
            return _Refusal(404, "NotFound", "The pod has left with its volumes.")
        reason = await self._hold(caches, pod) if pod else ""
        return _Refusal(429, "TooManyRequests", reason) if reason else None

    async def _hold(self, caches: Caches, pod: Pod) -> str:
        """The reason why the pod must not be evicted yet, or nothing."""
        if pod.deleting or pod.status.phase != "Running":
            return ""
        node, claims = drains.stranded_claims(caches, pod)
        if node != pod.spec.node_name or not all(drains.moves_on_drain(caches, c) for c in claims):
            return ""
        volumes = filter(None, map(caches.volume_of, claims))
        if any(rollback.ORDER in volume.annotations for volume in volumes):
            return ""  # `moorage rollback` is what evicts it
        move = await drains.ensure_move(self._kube, caches, node, claims)
        if move.status.phase == "Done":
            return ""
        return (
            f"Moorage moves its volumes first, by the VolumeMove {move.name}. {move.status.message}"
        )


def _just_evicted(caches: Caches, pod: Key) -> list[str]:
    """The UIDs of the pods of this name that a move has just evicted from a draining node."""
    return [
        evicted.uid
        for move in caches.moves_by_pod[pod]
        if move.status.evicted_at and age(move.status.evicted_at) < _RETRY_WINDOW_SECONDS
        if (source := caches.nodes.named(move.status.source)) and source.is_draining
        for evicted in move.status.pods or ()
        if evicted.name == pod.name
    ]


def _may_concern(caches: Caches, namespace: str) -> bool:
    """Whether any claim there is to move now. It spares nearly all evictions a read of the pod."""
    return any(
        drains.moves_on_drain(caches, claim) and drains.draining_node(caches, claim)
        for claim in caches.claims_by_namespace[namespace]
    )
