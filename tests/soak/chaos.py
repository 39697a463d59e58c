"""The failures. Each kind comes once in a round, in a seeded order."""

import contextlib
import dataclasses
import random
import time
from collections import Counter

from moorage.host import loop
from moorage.sandbox import loops
from moorage.sandbox.node import POOL_PATH
from tests.soak.gate import Gate
from tests.soak.patience import STUCK_SECONDS, eventually
from tests.support import disks


def cut_power(sandbox, name):
    """A reboot alone would keep what the kernel has cached, so the pool's filesystem dies first."""
    node = sandbox.nodes[name]
    for component in (node.agent, node.kubelet):
        component.stop()
    # Listed now, because the kernel won't say what a device on a dead filesystem rests on.
    devices = [device for device in loops.backed_by(node.machine.disk) if not device.closing]
    disks.crash(node.machine.path(POOL_PATH))
    node.machine.cgroups.destroy(STUCK_SECONDS)
    for device in devices:
        loop.release(device.path, ours=device.ours)
    sandbox.restart(name, reboot=True)


class Chaos:
    """The first node's agent is never killed, so that its memory can be followed throughout."""

    def __init__(self, cluster, seed, longest):
        self.done = Counter()
        # A writer can't be killed while it is frozen, and the sandbox's power cut is a kill.
        self.freezes = Gate()
        self._cluster, self._sandbox, self._longest = cluster, cluster.sandbox, longest
        self._random = random.Random(seed)
        first = self._sandbox.control_plane.controller
        second = dataclasses.replace(
            first,
            name="second-controller",
            argv=[
                *first.argv,
                "--http-endpoint=127.0.0.1:8097",
                "--webhook-endpoint=127.0.0.1:8444",
            ],
            environment={**first.environment, "POD_NAME": "second"},
        )
        self.controllers = {one.environment["POD_NAME"]: one for one in (first, second)}

    @contextlib.contextmanager
    def with_a_standby(self):
        self.controllers["second"].start()
        try:
            yield
        finally:
            self.controllers["second"].stop()
            if self._leader() == "second":
                self._cluster.delete("lease", "moorage-controller", "moorage")

    def round(self):
        faults = [
            *(self._agent_killed, self._kubelet_killed, self._leader_killed, self._leader_paused),
            *(self._api_server_killed, self._node_cut_off, self._power_cut),
            self._disk_unmounted,
        ]
        for fault in self._random.sample(faults, len(faults)):
            # The sleeps are the faults' lengths, and the gaps between them.
            with fault():
                time.sleep(self._random.uniform(0, self._longest))
            self.done[fault.__name__.strip("_").replace("_", " ")] += 1
            time.sleep(self._random.uniform(0, self._longest))

    def _agent_killed(self):
        node = self._random.choice(self._cluster.nodes[1:])
        return self._cluster.stopped(self._cluster.agent(node))

    def _kubelet_killed(self):
        node = self._random.choice(self._cluster.nodes)
        return self._cluster.stopped(self._sandbox.nodes[node].kubelet)

    def _leader_killed(self):
        return self._cluster.stopped(self.controllers[self._leader()])

    @contextlib.contextmanager
    def _leader_paused(self):
        leader = self.controllers[self._leader()]
        leader.machine.run("kill", "-STOP", str(leader.pid))
        try:
            yield
        finally:
            leader.machine.run("kill", "-CONT", str(leader.pid))

    def _api_server_killed(self):
        """With two clients, whose watches would go blind for minutes after a few rounds."""
        plane = self._sandbox.control_plane
        return self._cluster.stopped(plane.apiserver, plane.controller_manager, plane.scheduler)

    def _node_cut_off(self):
        return self._cluster.cut_off(self._random.choice(self._cluster.nodes))

    def _power_cut(self):
        with self.freezes.closed():
            cut_power(self._sandbox, self._random.choice(self._cluster.nodes[1:]))
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def _disk_unmounted(self):
        """Its pods keep their volumes. An agent that isn't spared starts again without it."""
        name = self._random.choice(self._cluster.nodes)
        machine, aside = self._sandbox.machine(name), "/mnt/unmounted"
        machine.run("mount", "--bind", "--make-private", "-o", "X-mount.mkdir", POOL_PATH, aside)
        machine.run("umount", "--lazy", POOL_PATH)
        try:
            if name != self._cluster.nodes[0]:
                self._sandbox.restart(name)
            eventually(lambda: not self._cluster.pool(name)["healthy"], "the pool to be missed")
            yield
            assert not list(machine.path(POOL_PATH).iterdir()), "A pool was made afresh."
        finally:
            machine.run("mount", "--bind", aside, POOL_PATH)
            machine.run("umount", aside)

    def _leader(self):
        def holder():
            lease = self._cluster.get("lease", "moorage-controller", "moorage")
            return lease and lease["spec"].get("holderIdentity")

        return eventually(holder, "a leader")
