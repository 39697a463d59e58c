"""The API client of a sidecar, which runs under roles that were written for upstream's."""

import asyncio
import logging
import re
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec

from moorage.kube import decoding
from moorage.kube.client import ApiError, Kind, Kube
from moorage.kube.http import Request
from moorage.kube.objects import Api, Body, Object, Part
from moorage.kube.snapshots import Snapshot
from moorage.kube.storage import PersistentVolume
from moorage.sidecar import patching
from moorage.util.aio import Throttle

log = logging.getLogger(__name__)

# Upstream's roles allow these to be updated, and not patched.
_UPDATED = ("persistentvolumeclaims", "volumesnapshots", "leases")
# Upstream's older roles allow no write to these. What is lost without their finalizers:
_UNPROTECTED: dict[type[Object], str] = {
    PersistentVolume: "a PV that is deleted before its claim leaves its volume behind",
    Snapshot: "a snapshot can be deleted while it is being restored",
}
_OBJECT_PATH = re.compile(
    r"(/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+)?/(?P<plural>[^/]+)/[^/]+)(?P<part>/status|)"
)
_MAX_CONFLICTS = 5
_ANSWER_SECONDS = 60  # so that a changed role needs no restart


class _Decision(Part, frozen=True):
    allowed: bool = False


class _AccessReview(Object, frozen=True):
    api = Api("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews")
    status: _Decision = _Decision()


class SidecarKube(Kube):
    """Writes by whichever verb its roles allow, and sets no finalizer that it couldn't remove."""

    def __init__(
        self, kubeconfig: Path | None, namespace: str | None, throttle: Throttle | None
    ) -> None:
        super().__init__(kubeconfig, namespace, throttle)
        self._updates = dict.fromkeys(_UPDATED, True)  # by resource: whether to try an update first
        # By kind and verbs: whether they are allowed, and until when that answer is used.
        self._answers: dict[tuple[type[Object], tuple[str, ...]], tuple[bool, float]] = {}
        self._asking = asyncio.Lock()

    async def may_protect(self, kind: type[Object], *verbs: str) -> bool:
        """Whether the roles allow one of the verbs, which a finalizer on this kind needs."""
        async with self._asking:
            was_allowed, until = self._answers.get((kind, verbs), (True, 0))
            if kind not in _UNPROTECTED or time.monotonic() < until:
                return was_allowed
            allowed = any([await self._may(verb, kind.api) for verb in verbs])
            self._answers[kind, verbs] = allowed, time.monotonic() + _ANSWER_SECONDS
        if was_allowed and not allowed:
            message = "The sidecar may not %s %s, so %s. To prevent that, add the verb to its role."
            log.warning(message, verbs[0], kind.api.plural, _UNPROTECTED[kind])
        return allowed

    async def create(self, kind: type[Kind], body: Body) -> Kind:
        protected = body["metadata"].get("finalizers")
        if protected and not await self.may_protect(kind, "patch", "update"):
            body = patching.merged(body, {"metadata": {"finalizers": None}})
        return await super().create(kind, body)

    async def set_finalizers(
        self, target: Kind, *, add: Iterable[str] = (), remove: Iterable[str] = ()
    ) -> Kind:
        if add and not await self.may_protect(type(target), "patch", "update"):
            add = ()
        return await super().set_finalizers(target, add=add, remove=remove)

    async def _may(self, verb: str, api: Api) -> bool:
        asked = {"verb": verb, "group": api.version.rpartition("/")[0], "resource": api.plural}
        body = {"metadata": {}, "spec": {"resourceAttributes": asked}}
        try:
            return (await self.create(_AccessReview, body)).status.allowed
        except ApiError as error:
            if error.code == 403:  # every account may ask, unless an admin has changed that
                return True
            raise

    async def _request(self, request: Request) -> bytes:
        target = _OBJECT_PATH.fullmatch(request.path)
        if request.method != "PATCH" or not target:
            return await super()._request(request)
        resource = target["plural"] + target["part"]
        update = self._updates.get(resource, False)
        try:
            return await self._write(request, target[1], update=update)
        except ApiError as refusal:
            if refusal.code != 403:
                raise
            try:
                answer = await self._write(request, target[1], update=not update)
            except ApiError as error:
                raise (refusal if error.code == 403 else error) from None
            log.info("Using %s from now on: %s", "patch" if update else "update", refusal)
            self._updates[resource] = not update
            return answer

    async def _write(self, patch: Request, object_path: str, *, update: bool) -> bytes:
        if not update:
            return await super()._request(patch)
        # A JSON patch names no version, so another writer's change must not fail it.
        for _ in range(_MAX_CONFLICTS if "json-patch" in patch.content_type else 0):
            try:
                return await self._update(patch, object_path)
            except ApiError as error:
                if error.code != 409:
                    raise
        return await self._update(patch, object_path)

    async def _update(self, patch: Request, object_path: str) -> bytes:
        """Put the patched object back whole. It is read afresh, since our structs drop fields."""
        whole = decoding.decode(dict, await self.read(object_path))
        # The API server keeps these if they are left out, and only they can be too deep to decode.
        whole["metadata"].pop("managedFields", None)
        change = msgspec.json.decode(patch.content)
        apply = patching.stepped if isinstance(change, list) else patching.merged
        content = msgspec.json.encode(apply(whole, change))
        return await super()._request(Request("PUT", patch.path, content=content))
