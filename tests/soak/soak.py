"""Runs the users and the failures together, and then checks what is left."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.soak import audit
from tests.soak.chaos import Chaos, cut_power
from tests.soak.gate import Gate
from tests.soak.patience import STUCK_SECONDS, PatientCluster, eventually
from tests.soak.recovery import Recovery
from tests.soak.workload import User
from tests.support import gauges

_ROUNDS_TO_A_LOSS_OF_ETCD = 2


class Soak:
    def __init__(self, sandbox, seed, kinds, longest_fault, *, syncs=True):
        self.cluster = PatientCluster(sandbox)
        self.chaos = Chaos(self.cluster, seed, longest_fault)
        self.users = [
            User(self.cluster, kind, seed, self.chaos.freezes, syncs=syncs) for kind in kinds
        ]
        self._recovery, self._changes = Recovery(self.cluster), Gate()
        for node in self.cluster.nodes:  # a pool that holds nothing is never missed
            self.cluster.claim(f"idle-{node}", "16Mi", node=node)
            self.cluster.bound(f"idle-{node}")
        self.memory = []  # of the agent that is spared, after each round

    @property
    def tenants(self):
        return [tenant for user in self.users for tenant in user.tenants]

    @property
    def done(self):
        return sum((user.done for user in self.users), Counter())

    def run(self, seconds):
        """For whole rounds of failures, and at least one."""
        start, stop = time.monotonic(), threading.Event()

        def keep_acting(user):
            while not stop.is_set():
                with self._changes.passing():
                    user.act()

        with self.chaos.with_a_standby(), ThreadPoolExecutor(len(self.users)) as threads:
            acting = [threads.submit(keep_acting, user) for user in self.users]
            try:
                while not any(one.done() for one in acting):
                    self.chaos.round()
                    if len(self.memory) % _ROUNDS_TO_A_LOSS_OF_ETCD == 0:
                        self._lose_etcd(acting)
                    self.memory.append(gauges.resident_bytes(self.cluster.agent("node-1")))
                    taken = time.monotonic() - start
                    print(
                        f"{taken:.0f} s: {self.memory[-1] >> 20} MiB, {dict(self.done)}", flush=True
                    )
                    if taken >= seconds:
                        break
            finally:
                stop.set()
        for one in acting:
            one.result()

    def _lose_etcd(self, acting):
        with self._changes.closed():
            if not any(one.done() for one in acting):  # or a user's failure would be hidden
                self._recovery.lose_etcd(self.tenants)
                self.chaos.done["etcd lost"] += 1
                self.users[0].done["records checked"] += self.check_records()

    def check_nothing_is_stuck(self, timeout=STUCK_SECONDS):
        for tenant in self.tenants:
            tenant.require_progress(timeout)

    def check_accounts(self, timeout=STUCK_SECONDS):
        eventually(lambda: audit.accounts_match(self.cluster), "the accounts", timeout)

    def check_records(self):
        return sum(tenant.verify() for tenant in self.tenants)

    def check(self):
        """The records are read after a power cut of every node, so none comes from a cache."""
        self.check_nothing_is_stuck()
        self.check_accounts()
        nodes = self.cluster.nodes
        with ThreadPoolExecutor(len(nodes)) as threads:
            list(threads.map(lambda node: cut_power(self.cluster.sandbox, node), nodes))
        self.check_nothing_is_stuck()
        self.users[0].done["records checked"] += self.check_records()
        for tenant in self.tenants:
            eventually(tenant.has_grown, f"{tenant.name} to grow")

    def finish(self):
        for kind in ("pod", "pvc"):
            self.cluster.delete(kind)
        eventually(lambda: not self.cluster.list("pvc"), "the claims to go")
        self.check_accounts()
        self.cluster.clean_up()
