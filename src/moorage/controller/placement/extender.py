"""The optional scheduler extender: the ledger's answer, given before the scheduler chooses."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from moorage.controller.placement.claim_group import ClaimGroup, build_group
from moorage.controller.placement.planner import Planner
from moorage.kube.core import Pod
from moorage.kube.objects import Object
from moorage.util.aio import wait_for_event
from moorage.util.errors import Invalid
from moorage.util.http_server import Reply, Route
from moorage.util.quantity import MiB, human_size

POLICIES = ("spread", "pack")
MAX_NODES = 20_000
MAX_OBJECT_BYTES = 3 * MiB  # the API server's own limit

# Well inside the five seconds that the scheduler gives an extender.
_IN_FLIGHT_SECONDS = 2
_BEST_SCORE = 10
_NULL = msgspec.Raw(b"null")


class _Parts(msgspec.Struct, rename="pascal"):
    """A request's parts, undecoded. Many small values decode to ten times their size."""

    pod: msgspec.Raw = _NULL
    node_names: msgspec.Raw = _NULL
    nodes: msgspec.Raw = _NULL
    node_name_to_meta_victims: msgspec.Raw = _NULL


class _Node(msgspec.Struct, gc=False):
    metadata: msgspec.Raw


class _Nodes(msgspec.Struct):
    items: list[_Node] | None = None


class _NodeList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class _ExtenderArgs(msgspec.Struct, rename="pascal"):
    pod: Pod
    node_names: list[str] | None = None
    nodes: _NodeList | None = None

    def whole_nodes(self) -> dict[str, msgspec.Raw]:
        items = self.nodes.items or [] if self.nodes else []
        return {msgspec.json.decode(item, type=Object).name: item for item in items}

    def names(self) -> list[str]:
        return self.node_names or list(self.whole_nodes())


class _Victims(msgspec.Struct, rename="pascal"):
    pods: list[Object] | None = None
    violations: int = msgspec.field(name="NumPDBViolations", default=0)


class _PreemptionArgs(msgspec.Struct, rename="pascal"):
    """The nodes where evictions would make room. Victims come as UIDs, or as whole pods."""

    pod: Pod
    node_name_to_meta_victims: dict[str, Any] | None = None
    node_name_to_victims: dict[str, _Victims] | None = None

    def victims(self) -> dict[str, Any]:
        return self.node_name_to_meta_victims or {
            node: {
                "Pods": [{"UID": pod.uid} for pod in victims.pods or ()],
                "NumPDBViolations": victims.violations,
            }
            for node, victims in (self.node_name_to_victims or {}).items()
        }


class _InFlight(NamedTuple):
    """A pod that passed our filter, and whose node we have yet to learn."""

    pod: Pod
    nodes: frozenset[str]
    until: float


class Extender:
    """The handlers of the scheduler's calls. They pass every node while there is no planner."""

    def __init__(self, policy: str) -> None:
        self.planner: Planner | None = None
        self.on_filter: Callable[[str, list[str]], None] | None = None
        self._policy = policy
        self._in_flight: dict[str, _InFlight] = {}

    def routes(self) -> dict[str, Route]:
        verbs = {"filter": self.filter, "prioritize": self.prioritize, "preempt": self.preempt}
        return {f"POST /{verb}": _limited(route) for verb, route in verbs.items()}

    async def filter(self, body: bytes) -> Reply:
        request = msgspec.json.decode(body, type=_ExtenderArgs)
        names = request.names()
        failed = await self._filter_nodes(self.planner, request.pod, names) if self.planner else {}
        answer: dict[str, Any] = {"FailedAndUnresolvableNodes": failed}
        if request.node_names is not None:
            answer["NodeNames"] = [name for name in names if name not in failed]
        else:
            passed = [node for name, node in request.whole_nodes().items() if name not in failed]
            answer["Nodes"] = {"items": passed}
        return _reply(answer)

    async def prioritize(self, body: bytes) -> Reply:
        request, planner = msgspec.json.decode(body, type=_ExtenderArgs), self.planner
        scores = self._scores(planner, request.pod, request.names()) if planner else {}
        return _reply([{"Host": node, "Score": scores.get(node, 0)} for node in request.names()])

    async def preempt(self, body: bytes) -> Reply:
        """The nodes where evictions are of use. The scheduler doesn't ask `filter` about them."""
        request, planner = msgspec.json.decode(body, type=_PreemptionArgs), self.planner
        victims = request.victims()
        if planner:
            for node in _failed_nodes(planner, _group(planner, request.pod), list(victims)):
                del victims[node]
        return _reply({"NodeNameToMetaVictims": victims})

    def _scores(self, planner: Planner, pod: Pod, nodes: list[str]) -> dict[str, int]:
        group, scores = _group(planner, pod), {}
        for node in nodes:
            free, total = planner.ledger.free_after(node, planner.needs(group, node))
            share = free if self._policy == "spread" else total - free
            scores[node] = round(_BEST_SCORE * share / total) if total else 0
        return scores

    async def _filter_nodes(self, planner: Planner, pod: Pod, nodes: list[str]) -> dict[str, str]:
        self._in_flight.pop(pod.uid, None)
        if self.on_filter:
            self.on_filter(pod.uid, nodes)
        with planner.changes.listen() as changed:
            deadline = time.monotonic() + _IN_FLIGHT_SECONDS
            while True:
                group = _group(planner, pod)
                failed = _failed_nodes(planner, group, nodes)
                passed = frozenset(nodes).difference(failed)
                if not group.needs and not group.missing:
                    break
                unsure = group.missing or self._contested(planner, group, passed)
                if not unsure or time.monotonic() >= deadline:
                    break
                await wait_for_event(changed, 0.1)
        if passed and group.needs:
            self._in_flight[pod.uid] = _InFlight(pod, passed, time.monotonic() + _IN_FLIGHT_SECONDS)
        return {node: f"Moorage: {why}" for node, why in failed.items()}

    def _contested(self, planner: Planner, group: ClaimGroup, nodes: frozenset[str]) -> bool:
        """Whether pods just ahead of this one may be taking room that it needs.

        The scheduler asks about the next pod before it has written the last one's node.
        """
        ahead = []
        for uid, flight in list(self._in_flight.items()):
            if time.monotonic() < flight.until and (needs := _group(planner, flight.pod).needs):
                ahead.append((flight.nodes, needs))
            else:
                del self._in_flight[uid]
        for node in nodes if ahead else ():
            rivals = {uid: need for at, needs in ahead if node in at for uid, need in needs.items()}
            if planner.ledger.shortfall(node, rivals | planner.needs(group, node)):
                return True
        return False


def _failed_nodes(planner: Planner, group: ClaimGroup, nodes: list[str]) -> dict[str, str]:
    """The nodes that don't fit, each with the reason."""
    if group.refusals and group.unbound:
        # The sum is unknown, and the scheduler's choice would pin the pod for good.
        claim, error = group.refusals[0]
        return dict.fromkeys(nodes, f"{claim.name} can't be made yet. {error}")
    if not group.needs:
        return {}
    failed = {node: why for node in nodes if (why := planner.unfit_reason(group, node))}
    passed = [node for node in nodes if node not in failed]
    nearest = max(map(group.sources_on, passed), default=0)
    farther = [node for node in passed if group.sources_on(node) < nearest]
    return failed | dict.fromkeys(farther, "another node has the data source")


def _group(planner: Planner, pod: Pod) -> ClaimGroup:
    return build_group(planner.caches, pod, pod.claim_keys())


def _limited(route: Route) -> Route:
    """The same route, which refuses a request that is malformed or past the limits."""

    async def answer(body: bytes) -> Reply:
        try:
            _check(msgspec.json.decode(body, type=_Parts), body.count(b'"metadata"'))
            return await route(body)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise Invalid(f"This is not a scheduler's ExtenderArgs: {error}.") from None

    return answer


def _check(parts: _Parts, objects: int) -> None:
    _check_size(parts.pod, parts.node_names, parts.node_name_to_meta_victims)
    if max(objects - 1, bytes(parts.node_names).count(b",") + 1) > MAX_NODES:
        raise Invalid(f"The request is past the limit of {MAX_NODES} nodes.")
    nodes: _Nodes | None = msgspec.json.decode(parts.nodes, type=_Nodes | None)
    _check_size(*(node.metadata for node in (nodes and nodes.items) or ()))


def _check_size(*parts: msgspec.Raw) -> None:
    if any(len(part) > MAX_OBJECT_BYTES for part in parts):
        raise Invalid(
            "The pod, a node, or a list of names or victims is past the limit of "
            f"{human_size(MAX_OBJECT_BYTES)}."
        )


def _reply(answer: object) -> Reply:
    return Reply(200, msgspec.json.encode(answer), "application/json")
