"""Every reconciler and admin command reads generated objects, and none fails unforeseen.

What they do about the objects is proven on the real API server, in tests/cluster.
"""

import asyncio
import contextlib
import functools
import itertools
import json
import logging
import os
from unittest import mock

import msgspec
from google.protobuf.message_factory import GetMessageClass
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from typer.main import get_command
from typer.testing import CliRunner

from moorage.api import names
from moorage.cli import admin_flags
from moorage.cli.app import app
from moorage.controller.manager import Controller
from moorage.controller.placement.extender import Extender
from moorage.csi.client import DriverClient
from moorage.csi.proto import inventory_pb2 as inventory
from moorage.kube import decoding
from moorage.kube.client import ApiError, Kube
from moorage.kube.core import Node
from moorage.kube.informer import Informer
from moorage.node.agent import Agent
from moorage.util.aio import forever, run_together
from moorage.util.errors import MoorageError
from moorage.util.quantity import GiB
from tests.support import odd
from tests.support.driver import METHODS

# An example is a whole cluster, chosen by a seed, so there is nothing to shrink.
seeded = settings(max_examples=60, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
chances = st.randoms(use_true_random=True)
NAMES = ["a", "b", "c", "d"]
TIMES = ["2026-01-01T00:00:00Z", "0000-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
HERE = {"key": names.NODE_LABEL, "operator": "In", "values": ["node-1"]}


class Objects:
    """A few of each kind, which name each other more often than not."""

    def __init__(self, chance):
        self.chance = chance
        self.by_plural = {
            "persistentvolumeclaims": list(map(self.claim, NAMES)),
            "persistentvolumes": list(map(self.volume, NAMES[:3])),
            "volumesnapshots": list(map(self.snapshot, NAMES)),
            "volumesnapshotcontents": list(map(self.content, NAMES[:3])),
            "pods": list(map(self.pod, NAMES[:2])),
            "csistoragecapacities": [self.capacity()],
            "storageclasses": [self.storage_class()],
            "volumesnapshotclasses": [
                {"metadata": {"name": "it"}, "driver": names.DRIVER, "deletionPolicy": "Delete"}
            ],
            "nodes": [{"metadata": {"name": "node-1", "labels": {names.NODE_LABEL: "node-1"}}}],
            "nodestorages": [self.report()],
            "leases": [self.lease()],
        }

    def one(self, usual, others):
        return usual if self.chance.random() < 0.7 else self.chance.choice(others)

    def name(self):
        return self.one(self.chance.choice(NAMES), odd.NAMES)

    def size(self):
        return {"storage": self.chance.choice(["32Mi", self.chance.choice(odd.QUANTITIES)])}

    def handle(self, name):
        return self.one(f"v1:default:pvc-uid-{name}", odd.HANDLES)

    def metadata(self, name, uid, namespace=""):
        keys = self.chance.sample(odd.KEYS, self.chance.choice([0, 0, 1, 3]))
        return {
            "name": name,
            "namespace": namespace,
            "uid": uid,
            "resourceVersion": "1",
            "creationTimestamp": TIMES[0],
            "deletionTimestamp": self.one(None, [None, TIMES[0]]),
            "labels": {names.NODE_LABEL: self.one("node-1", odd.LABELS)},
            "annotations": {key: self.chance.choice(odd.NAMES) for key in keys},
        }

    def admission(self, uid):
        """With the claim's own UID, as if the policy that forbids it were not installed."""
        need = {"pool": self.one("default", odd.NAMES), "size": self.one(1, [-1, 2**63, 10**400])}
        need["filesystem"] = self.one("ext4", [None, "zfs", ""])
        few = [{"name": self.name(), "uid": uid}] * self.chance.choice([1, 2])
        others = self.one([], [few, few, [{"name": "a", "uid": uid}] * 5000])
        source = {"node": self.name(), "handle": self.handle("a"), "snapshot": True}
        changes = {"node": self.one("node-1", odd.NAMES), "source": self.one(None, [source])}
        own = odd.admission(uid, need=need, others=others, **changes)
        return self.chance.choice([own, self.chance.choice(odd.ADMISSIONS)])

    def claim(self, name):
        metadata, bound = self.metadata(name, f"uid-{name}", "default"), self.chance.random() < 0.4
        metadata["annotations"] = {
            names.SELECTED_NODE: self.one("node-1", odd.NAMES),
            "volume.kubernetes.io/storage-provisioner": names.DRIVER,
            **metadata["annotations"],
            names.ADMISSION: self.admission(f"uid-{name}"),
        }
        kinds = [
            {"kind": "PersistentVolumeClaim"},
            {"kind": "VolumeSnapshot", "apiGroup": "snapshot.storage.k8s.io"},
            {"kind": self.name(), "apiGroup": "example.com"},
        ]
        spec = {
            "accessModes": ["ReadWriteOnce"] * self.one(1, [2]),
            "storageClassName": "it",
            "resources": {"requests": self.size()},
            "volumeName": self.one(f"pvc-uid-{name}", odd.NAMES) if bound else "",
            "dataSource": self.one(None, [kind | {"name": self.name()} for kind in kinds]),
        }
        states = ["ControllerResizeInProgress", "ControllerResizeInfeasible", "NodeResizePending"]
        status = {
            "phase": "Bound" if bound else "Pending",
            "capacity": self.size(),
            "allocatedResources": self.size(),
            "allocatedResourceStatuses": self.one({}, [{"storage": one} for one in states]),
        }
        return {"metadata": metadata, "spec": spec, "status": status}

    def reference(self, name):
        uid = self.one(f"uid-{name}", odd.NAMES)
        return {"namespace": self.one("default", odd.NAMES), "name": self.name(), "uid": uid}

    def volume(self, name):
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "capacity": self.size(),
            "csi": {"driver": names.DRIVER, "volumeHandle": self.handle(name)},
            "claimRef": self.one(self.reference(name) | {"name": name}, [self.reference(name)]),
            "nodeAffinity": self.one(
                {"required": {"nodeSelectorTerms": [{"matchExpressions": [HERE]}]}}, [{}]
            ),
            "persistentVolumeReclaimPolicy": self.chance.choice(["Delete", "Retain"]),
        }
        metadata = self.metadata(f"pvc-uid-{name}", f"pv-{name}")
        phase = self.one("Bound", ["Released", "Available"])
        return {"metadata": metadata, "spec": spec, "status": {"phase": phase}}

    def snapshot(self, name):
        field = self.chance.choice(["persistentVolumeClaimName", "volumeSnapshotContentName"])
        spec = {
            "source": {field: self.name()},
            "volumeSnapshotClassName": self.one("it", odd.NAMES),
        }
        status = {
            "boundVolumeSnapshotContentName": self.name(),
            "readyToUse": self.one(True, [False]),
            "restoreSize": self.size()["storage"],
        }
        metadata = self.metadata(name, f"uid-{name}", "default")
        return {"metadata": metadata, "spec": spec, "status": self.one({}, [status])}

    def content(self, name):
        spec = {
            "driver": names.DRIVER,
            "deletionPolicy": self.chance.choice(["Delete", "Retain"]),
            "source": {self.chance.choice(["volumeHandle", "snapshotHandle"]): self.handle(name)},
            "volumeSnapshotRef": self.reference(name),
            "volumeSnapshotClassName": self.one("it", odd.NAMES),
        }
        status = {
            "snapshotHandle": self.handle(name),
            "readyToUse": self.one(True, [False]),
            "restoreSize": self.one(1, [0, 2**63 - 1]),
            "creationTime": self.one(1, [-(2**63), 2**63 - 1]),
        }
        metadata = self.metadata(name, f"content-{name}")
        return {"metadata": metadata, "spec": spec, "status": self.one(status, [{}])}

    def pod(self, name):
        claims = [self.name() for _ in range(self.chance.choice([1, 2, 3, 70]))]
        spec = {
            "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": c}} for c in claims]
        }
        spec["nodeName"] = self.one("", ["node-1", "absent"])
        metadata = self.metadata(name, f"pod-{name}", "default")
        return {"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}

    def capacity(self):
        return {
            "metadata": self.metadata("it", "capacity", "default"),
            "storageClassName": "it",
            "nodeTopology": {"matchLabels": {names.NODE_LABEL: self.one("node-1", odd.LABELS)}},
            "capacity": self.size()["storage"],
        }

    def storage_class(self):
        return {
            "metadata": {"name": "it"},
            "provisioner": names.DRIVER,
            "volumeBindingMode": self.chance.choice(["Immediate", "WaitForFirstConsumer"]),
        }

    def report(self):
        orphan = {"id": self.handle("d"), "sizeBytes": 1, "created": TIMES[0], "filesystem": "ext4"}
        orphan |= {"claimNamespace": "default", "claimName": self.name()}
        pool = {"name": "default", "type": "file", "healthy": True, "orphans": [orphan]}
        pool |= dict.fromkeys(("totalBytes", "freeBytes", "maxVolumeBytes"), GiB)
        pool["volumes"] = ["pvc-uid-a", "pvc-uid-d"]
        return {"metadata": {"name": "node-1", "resourceVersion": "1"}, "status": {"pools": [pool]}}

    def lease(self):
        spec = {"holderIdentity": "x", "renewTime": self.chance.choice(TIMES)}
        return {"metadata": {"name": names.CONTROLLER_LEASE, "namespace": "default"}, "spec": spec}


class Unchanging(Kube):
    """Gives the objects to whoever reads. A patch changes nothing, and other writes are refused."""

    def __init__(self, objects):
        self.namespace, self._objects, self._decoded = "default", objects.by_plural, {}

    async def list(self, kind, selector=None):
        if kind not in self._decoded:
            texts = map(msgspec.json.encode, self._objects.get(kind.api.plural, ()))
            self._decoded[kind] = [decoding.decode_trimmed(kind, msgspec.Raw(t)) for t in texts]
        return list(self._decoded[kind]), "1"

    async def get(self, kind, key):
        return next((one for one in (await self.list(kind))[0] if one.key == key), None)

    async def watch(self, *_):
        yield await forever()

    async def close(self):
        pass

    async def _patch(self, target, body, *_, **__):
        msgspec.json.encode(body)
        return target

    async def _request(self, *_, **__):
        raise ApiError(403, "Refused.")


class Agreeable:
    """A channel to a driver that can do everything, and gives empty answers."""

    def __init__(self, objects):
        volumes = [
            inventory.Volume(
                id=objects.handle(name),
                name=f"{prefix}-uid-{name}",
                claim_namespace="default",
                claim_name=objects.name(),
                ready=True,
            )
            for prefix in ("pvc", "copy")
            for name in NAMES
        ]
        pool = inventory.Pool(name="default", healthy=True, volumes=volumes, snapshots=volumes)
        self._report = inventory.Report(pools=[pool])

    def unary_unary(self, path, *_):
        method = METHODS[path.rpartition("/")[2]]
        fields = {
            "GetPluginInfo": {"name": names.DRIVER},
            "GetPluginCapabilities": {"capabilities": [{"service": {"type": 1}}]},
            "ControllerGetCapabilities": {
                "capabilities": [{"rpc": {"type": n}} for n in range(10)]
            },
            "NodeGetInfo": {"accessible_topology": {"segments": {names.NODE_LABEL: "node-1"}}},
        }

        async def call(request, **_):
            return GetMessageClass(method.output_type)(**fields.get(method.name, {}))

        return call

    def unary_stream(self, *_):
        async def watch(request, **_):
            yield self._report
            await forever()

        return watch


@contextlib.contextmanager
def only_short_foreseen_log_lines():
    records, logger = [], logging.getLogger("moorage")
    handler = logging.Handler()
    handler.emit = records.append
    logger.addHandler(handler)
    try:
        with mock.patch.object(logger, "propagate", False):
            logger.setLevel(logging.INFO)
            yield
    finally:
        logger.setLevel(logging.NOTSET)
        logger.removeHandler(handler)
    for record in records:
        if record.exc_info:
            raise record.exc_info[1]
        assert len(record.getMessage()) < 4096
        assert "\n" not in record.getMessage()


async def first_passes(started):
    """Nothing here waits for input or output, so turns of the loop are all that the queues need."""
    turns = itertools.count()
    while not started():
        assert next(turns) < 1_000_000, "It waits for something that this test doesn't run."
        await asyncio.sleep(0)
    for _ in range(100):
        await asyncio.sleep(0)


@seeded
@given(chances)
def test_the_controller_and_its_extender_survive(chance):
    objects, extender = Objects(chance), Extender("spread")
    controller = Controller(Unchanging(objects), extender, bind_snapshots=True)

    async def ask():
        await first_passes(lambda: controller.ready)
        pod = objects.pod("asking")
        # The filter waits a while for a claim that doesn't exist.
        claim = {"name": "v", "persistentVolumeClaim": {"claimName": chance.choice(NAMES)}}
        for route, spec in ((extender.prioritize, {}), (extender.filter, {"volumes": [claim]})):
            pod["spec"] |= spec
            question = {"Pod": pod, "NodeNames": ["node-1", objects.name()]}
            assert (await route(json.dumps(question).encode())).status == 200

    with only_short_foreseen_log_lines():
        asyncio.run(run_together(controller.lead(), ask()))


@seeded
@given(chances)
def test_the_agent_survives(chance):
    objects = Objects(chance)

    async def run():
        kube = Unchanging(objects)
        nodes = Informer(kube, Node)
        await nodes.fill()
        agent = Agent(kube, "node-1", nodes, lambda *_: ())
        running = agent.run(DriverClient(Agreeable(objects)), None)
        await run_together(agent.watch(), running, first_passes(lambda: agent.running))

    with only_short_foreseen_log_lines():
        asyncio.run(run())


COMMANDS = [
    *(["status"], ["volumes", "-A"], ["snapshots", "-A"], ["doctor"], ["orphans"]),
    *(["explain", f"pvc/{name}"] for name in NAMES),
    *(["recover", "--dry-run"], ["forget-node", "absent", "--dry-run"]),
]

cached_command = functools.cache(get_command)


@settings(seeded, max_examples=25)
@given(chances)
def test_every_admin_command_ends_with_its_answer_or_a_sentence(chance):
    kube = Unchanging(Objects(chance))
    with (
        mock.patch.object(admin_flags, "connect", return_value=kube),
        mock.patch("asyncio.sleep"),  # nothing here changes for being waited for
        mock.patch("typer.testing._get_command", cached_command),  # building it is most of a run
    ):
        for command in COMMANDS:
            output = chance.choice(["table", "table", "json", "yaml"])
            result = CliRunner().invoke(app, ["--kubeconfig", os.devnull, *command, "-o", output])
            if not isinstance(result.exception, MoorageError | SystemExit | None):
                raise result.exception
            assert result.exit_code == 0 or command[0] in ("doctor", "recover", "forget-node")
            assert "\x1b" not in result.output
