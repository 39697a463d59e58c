"""Which blocked claims get a pass after a change, and how much finding that out costs.

Each claim takes 400Mi.
"""

import asyncio
import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from moorage.api import names
from moorage.controller.caches import Caches
from moorage.controller.placement.blocked import TURN_SECONDS, BlockedClaims
from moorage.controller.placement.claim_group import group_of, is_waiting
from moorage.controller.placement.ledger import Charge
from moorage.controller.placement.planner import Planner
from moorage.controller.placement.preemption import PodsByNode
from moorage.controller.placement.reconciler import PlacementReconciler
from moorage.controller.placement.state_machine import (
    Observation,
    Phase,
    PlacementState,
    PostEvent,
    step,
)
from moorage.kube import admission
from moorage.kube.admission import Admission, Need
from moorage.kube.core import Node, Pod
from moorage.kube.events import Recorder
from moorage.kube.node_storage import NodeStorage
from moorage.kube.snapshots import Content, Snapshot
from moorage.kube.storage import NO_PROVISIONER, Claim, PersistentVolume, StorageClass
from moorage.util.quantity import MiB
from tests.controller.builders import (
    POPULATED,
    Listing,
    claim,
    fill,
    pod_spec,
    report,
    storage_class,
    volume,
)
from tests.support.objects import make

PROVISIONER = {"volume.kubernetes.io/storage-provisioner": names.DRIVER}
UNSCHEDULABLE = {
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
}
COPIES = {"host": "host", "port": 1, "certificate": "certificate"}
NEED = Need("default", 400 * MiB, "ext4")


def waiting(name, class_name="own", notes=(), **spec):
    return claim(name, class_name, {"annotations": PROVISIONER | dict(notes)}, **spec)


def pod(name, *claims, status=(), metadata=(), **spec):
    return make(
        Pod, name, metadata, spec=pod_spec(claims) | spec, status=UNSCHEDULABLE | dict(status)
    )


def node(name, labels=(), metadata=(), **spec):
    return make(Node, name, {"labels": {"name": name, **dict(labels)}, **dict(metadata)}, spec=spec)


def admitted(name, node):
    notes = {names.ADMISSION: Admission(admission.FORMAT, f"uid-{name}", node, NEED).encode()}
    return waiting(name, notes=notes)


class CountingPlanner(Planner):
    weighed = 0

    def volume_unfit_reason(self, group, node):
        self.weighed += 1
        return super().volume_unfit_reason(group, node)


class World:
    """Objects in the controller's caches, and passes that write nothing, on the test's clock."""

    def __init__(self):
        self._objects, self.now, self._woken = {}, 0, []
        self.caches = Caches(Listing(self._objects.values()))
        self.planner = CountingPlanner(self.caches)
        self.blocked = BlockedClaims(self.planner, self._woken.append)

    async def put(self, *objects):
        self._objects.update({(type(one), one.name): one for one in objects})
        await fill(self.caches)

    async def remove(self, kind, name):
        self._objects.pop((kind, name), None)
        await fill(self.caches)

    def group(self, one):
        return group_of(self.caches, one, self.caches.pods_by_claim[one.key])

    def step(self, name, state):
        one, pods_on = self.caches.claims.named(name), PodsByNode()
        return step(state, Observation(one, self.group(one), self.planner, 0, pods_on), self.now)

    def run_pass(self, name, state):
        one, transition = self.caches.claims.named(name), self.step(name, state)
        self.blocked.discard(one.key)
        if transition.blocked:
            self.blocked.add(self.group(one), transition, self.now)
        return transition

    async def review(self, after=0):
        """The names of the claims that are woken."""
        self.now += after
        self._woken.clear()
        self.again = await self.blocked.review(self.now)
        return [key.name for key in self._woken]


async def crowd(count=100):
    """As many full nodes as blocked claims. Every other claim has a pod, the rest are Immediate."""
    world = World()
    objects = [
        storage_class("own", names.DRIVER),
        storage_class("prompt", names.DRIVER, "Immediate"),
    ]
    for number in range(count):
        one = waiting(f"c{number}", "own" if number % 2 else "prompt")
        objects += [node(f"n{number}"), report(f"n{number}", number * MiB), one]
        objects += [pod(one.name, one)] * (number % 2)
    await world.put(*objects)
    world.states = {
        one.name: world.run_pass(one.name, PlacementState()).state for one in world.caches.claims
    }
    assert len(world.blocked) == count
    world.planner.weighed = 0
    return world


@pytest.mark.parametrize(
    ("change", "nodes"),
    [
        (node("n0", metadata={"resourceVersion": "2"}), 0),
        (claim("bound", volumeName="elsewhere"), 0),
        (volume("n0", phase="Bound"), 0),
        (storage_class("own", names.DRIVER, metadata={"resourceVersion": "2"}), 0),
        (pod("another"), 0),
        (node("n0", {"rack": "a"}), 1),
        (node("new"), 1),
        (report("n0", 300 * MiB), 1),
        (admitted("rival", "n0"), 1),
    ],
    ids=["heartbeat", "claim", "pv", "class", "pod", "label", "node", "report", "admission"],
)
def test_a_change_that_makes_no_room_weighs_only_its_own_node(change, nodes):
    async def main():
        world = await crowd()
        await world.put(change)
        woken = await world.review(after=10)
        assert world.planner.weighed == nodes * 100
        assert woken == (["c0", "c1"] if nodes else [])  # only to renew the oldest Events

    asyncio.run(main())


def test_a_new_static_pv_weighs_only_the_node_that_reaches_it():
    async def main():
        world = await crowd()
        await world.put(volume("nowhere", "own"))
        for name in await world.review():
            world.run_pass(name, PlacementState())
        world.planner.weighed = 0
        await world.put(volume("n0", "own", capacity={"storage": "1Mi"}))
        assert len(await world.review(after=10)) == 2  # to renew their Events
        assert world.planner.weighed == 50

    asyncio.run(main())


def test_stale_events_are_renewed_in_turn_at_a_steady_rate_and_only_once():
    async def main():
        world = await crowd()
        await world.put(report("n0", 300 * MiB))
        renewed = []
        while not renewed or world.again:
            for name in await world.review(after=world.again if renewed else 10):
                (event,) = world.run_pass(name, world.states[name]).actions
                assert "n0: pool default has 300Mi free" in event.message
                renewed.append(name)
        assert renewed == [f"c{number}" for number in range(100)]
        assert world.now == 10 + 98

    asyncio.run(main())


def test_room_for_two_wakes_two_by_priority_and_the_rest_only_if_it_is_not_taken():
    async def main():
        world = await crowd()
        await world.put(pod("c7", waiting("c7"), priority=1))
        world.run_pass("c7", PlacementState())
        await world.put(report("n0", 800 * MiB))
        assert set(await world.review(after=10)) == {"c7", "c0", "c1"}  # c1 renews its Event
        assert world.again <= TURN_SECONDS
        assert len(set(await world.review(after=TURN_SECONDS))) == 100

        world = await crowd()
        await world.put(report("n0", 400 * MiB))
        await world.review(after=10)
        await world.put(admitted("rival", "n0"))
        assert len(await world.review(after=TURN_SECONDS)) == 2  # to renew their Events

    asyncio.run(main())


def test_a_pods_claims_share_one_pass_and_a_dropped_event_is_made_up_for():
    async def main():
        world, events = World(), Recorder(None, "test")
        claims = [waiting(f"c{number}") for number in range(8)]
        await world.put(storage_class("own", names.DRIVER), *claims, pod("app", *claims))
        await world.put(node("n0"), report("n0", 0))
        placement = PlacementReconciler(None, events, world.planner)
        for one in claims:
            await placement._reconcile(one.key)
        assert world.planner.weighed == 2  # once for a candidate, and once for the Event

        async def is_renewed():
            await placement._blocked.review(next(clock))
            before = world.planner.weighed
            await placement._reconcile(claims[0].key)
            return world.planner.weighed > before

        clock = itertools.count(1)
        for free in range(1, 10):
            await world.put(report("n0", free * MiB))
            assert [await is_renewed(), await is_renewed()] == [True, False]
        await world.put(report("n0", 10 * MiB))  # the eleventh Event is past the limit
        assert [await is_renewed(), await is_renewed()] == [True, True]

    asyncio.run(main())


def test_a_parked_pod_is_woken_when_the_last_node_that_would_mislead_the_scheduler_fills():
    async def main():
        world, parked = World(), {names.SELECTED_NODE: "", names.PROPOSAL: "uid-app"}
        claims = waiting("a", notes=parked), waiting("b")
        await world.put(storage_class("own", names.DRIVER), *claims, pod("app", *claims))
        await world.put(node("n0"), node("n1"), report("n0", 400 * MiB), report("n1", 400 * MiB))
        world.blocked._renew_at = float("inf")
        assert world.run_pass("a", PlacementState(Phase.PARKED)).blocked.seems_to_fit
        for full, woken in [("n0", []), ("n1", ["a"])]:
            await world.put(report(full, 0))
            assert await world.review() == woken

    asyncio.run(main())


def test_a_clone_is_woken_when_its_sources_node_registers_or_offers_copies():
    async def main():
        world, far = World(), "far" * 30  # its label is not its name
        metadata = {"labels": {names.NODE_LABEL: names.node_label(far)}}
        source = {"csi": {"driver": names.DRIVER}, "claimRef": {"uid": "uid-origin"}}
        clone = waiting(
            "clone", "prompt", dataSource={"kind": "PersistentVolumeClaim", "name": "origin"}
        )
        await world.put(storage_class("prompt", names.DRIVER, "Immediate"), clone)
        await world.put(
            volume("pv", "prompt", "Bound", metadata, **source), claim("origin", volumeName="pv")
        )
        await world.put(node("near"), report("near", 400 * MiB, copies=COPIES))
        world.blocked._renew_at = float("inf")
        for before, change in [
            ([report(far, 0, copies=COPIES)], node(far)),
            ([report(far, 0)], report(far, 0, copies=COPIES)),
        ]:
            await world.put(*before)
            assert world.run_pass("clone", PlacementState()).blocked
            await world.put(change)
            assert await world.review() == ["clone"]
            assert world.run_pass("clone", PlacementState()).actions[0].node == "near"

    asyncio.run(main())


class Chance:
    """Random versions of a small cluster's objects."""

    NODES = ("n0", "n1", "n2")

    def __init__(self, seed):
        self.pick = random.Random(seed).choice
        self.makers = {
            **{(Node, name): self.node for name in self.NODES},
            **{(NodeStorage, name): self.report for name in self.NODES},
            **{(PersistentVolume, name): self.volume for name in self.NODES},
            **{(Claim, name): self.claim for name in ("a", "b", "c", "d", "prime-uid-b")},
            **{(Pod, name): self.pod for name in ("p", "q")},
            **{(StorageClass, name): self.storage_class for name in ("own", "prompt", "local")},
            (Claim, "origin"): lambda name: claim(name, volumeName=self.pick(self.NODES)),
            (Claim, "rival"): lambda name: admitted(name, self.pick(self.NODES)),
            (Snapshot, "snapshot"): self.snapshot,
            (Content, "content"): self.content,
        }

    def rarely(self, *unusual):
        return self.pick([{}] * 2 * len(unusual) + list(unusual))

    def node(self, name):
        tainted = {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}
        spec = self.rarely({"unschedulable": True}, tainted)
        return node(name, {"zone": self.pick("xy")}, **spec)

    def report(self, name):
        free = self.pick([0, 0, 100, 300, 400, 400, 400, 800, 1200]) * MiB
        odd = self.rarely(
            {"healthy": False}, {"volumes": ["pvc-uid-rival"]}, {"volumes": ["pvc-uid-a"]}
        )
        return report(name, free, **odd, **self.pick([{}, {"copies": COPIES}]))

    def volume(self, name):
        csi = {"csi": {"driver": names.DRIVER, "volumeHandle": f"v1:default:{name}"}}
        labels = {"labels": {names.NODE_LABEL: name}}
        origin = {"phase": "Bound", "claimRef": {"name": "origin", "uid": "uid-origin"}}
        use = self.pick([{}, origin, {"claimRef": {"name": self.pick("abcd")}}])
        return volume(name, self.pick(["own", "local"]), metadata=labels, **csi, **use)

    def claim(self, name):
        snapshot = {"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot"}
        spec = self.rarely(
            {"dataSource": {"kind": "PersistentVolumeClaim", "name": "origin"}},
            {"dataSource": snapshot | {"name": "snapshot"}},
            {"volumeName": self.pick(self.NODES)},
        )
        spec = self.pick([spec, POPULATED]) if name == "b" else spec
        parked = (
            {names.SELECTED_NODE: "", names.PROPOSAL: self.pick(["a", "ad", "ad"])}
            if name == "a"
            else {}
        )
        notes = self.pick([parked, self.rarely({names.SELECTED_NODE: self.pick(self.NODES)})])
        return waiting(name, self.pick(["own", "own", "own", "prompt", "local"]), notes, **spec)

    def pod(self, name):
        claims = self.pick(["a", "ab", "ad", "ad"] if name == "p" else ["c", "bc", "b"])
        spec = self.rarely({"nodeSelector": {"zone": "x"}}, {"nodeName": self.pick(self.NODES)})
        status = self.rarely({"nominatedNodeName": self.pick(self.NODES)})
        # A pod's volumes can't change, so one with others is a new pod.
        return pod(name, *map(claim, claims), status=status, metadata={"uid": claims}, **spec)

    def storage_class(self, name):
        zone = [{"matchLabelExpressions": [{"key": "zone", "values": ["y"]}]}]
        odd = self.rarely({"allowedTopologies": zone}, {"parameters": {"pool": "other"}})
        provisioner = NO_PROVISIONER if name == "local" else names.DRIVER
        mode = "Immediate" if name == "prompt" else "WaitForFirstConsumer"
        return storage_class(name, provisioner, mode, **odd)

    def snapshot(self, name):
        status = {"readyToUse": self.pick([True, True, False])}
        status["boundVolumeSnapshotContentName"] = "content"
        return make(Snapshot, name, spec={"source": {}}, status=status)

    def content(self, name):
        spec = {"driver": names.DRIVER, "deletionPolicy": "Retain", "source": {}}
        spec["volumeSnapshotRef"] = {"name": "snapshot", "uid": "uid-snapshot"}
        metadata = {"labels": {names.NODE_LABEL: self.pick(self.NODES)}}
        return make(Content, name, metadata, spec=spec, status={"snapshotHandle": "v1:default:s"})

    async def change(self, world):
        """Change one thing."""
        (kind, name), maker = self.pick(list(self.makers.items()))
        match self.pick(range(10)):
            case 0:
                await world.remove(kind, name)
            case 1:
                held = self.pick([None, Charge(self.pick(self.NODES), NEED)])
                world.planner.ledger.assume("uid-held", held)
            case _:
                await world.put(maker(name))


def outcome(transition):
    """What a pass decides, apart from the words of its Events."""
    actions = [one for one in transition.actions if not isinstance(one, PostEvent)]
    return actions, transition.blocked and transition.blocked[2:], transition.state.phase


async def follow(seed, seen):
    chance, world, last = Chance(seed), World(), {}
    await world.put(*(maker(name) for (_, name), maker in chance.makers.items()))

    def run_pass(name):
        one = world.caches.claims.named(name)
        last.pop(name, None)
        world.blocked.discard(claim(name).key)
        if one and is_waiting(world.caches, one):
            parked = any(one.selected_node == "" for one in world.group(one).claims)
            state = PlacementState(Phase.PARKED if parked else Phase.UNSCHEDULABLE, nudged=True)
            transition = world.step(name, replace(state, since=-60))
            if transition.blocked and transition.blocked.claim is one:
                last[name] = world.run_pass(name, transition.state)
                if not last[name].blocked or last[name].retry_after is not None:
                    world.blocked.discard(one.key)
                    del last[name]

    for _ in range(60):
        for name in sorted({one.name for one in world.caches.claims} - last.keys()):
            run_pass(name)
        for _ in range(chance.pick([1, 1, 3])):
            await chance.change(world)
        # With no time left for renewing Events, whatever is woken is woken for its outcome.
        world.blocked._renew_at = float("inf")
        woken = {*await world.review(), *await world.review(after=TURN_SECONDS)}
        for name, before in list(last.items()):
            one = world.caches.claims.named(name)
            if name not in woken:
                assert outcome(world.step(name, before.state)) == outcome(before)
                seen["left alone"] += 1
            elif one and world.blocked.settled_until(one, world.group(one), before.state) > 0:
                assert outcome(world.step(name, before.state)) == outcome(before)
            else:
                run_pass(name)
                seen["woken"] += 1
        world.blocked._renew_at = 0
        for _ in last.copy():
            for name in await world.review(after=1):
                run_pass(name)
        for name, before in last.items():
            assert world.step(name, before.state).actions == before.actions
            seen[bool(before.blocked.weighed), *before.blocked[2:]] += 1


def test_no_pass_is_skipped_that_would_decide_otherwise_and_no_event_stays_stale():
    seen = Counter()
    for seed in range(80):
        try:
            asyncio.run(follow(seed, seen))
        except AssertionError as error:
            raise AssertionError(f"With the seed {seed}.") from error
    assert len(seen) == 6
    assert min(seen.values()) > 10, seen
