"""One user's random changes to a few volumes of one kind. Each must finish, whatever fails."""

import itertools
import random
from collections import Counter

from moorage.api.names import name_in
from moorage.util.quantity import MiB
from tests.soak.patience import eventually
from tests.soak.records import REGION_RECORDS
from tests.soak.tenant import MAX_ANCESTORS, SIZES, Tenant
from tests.support import standbys
from tests.support.api import name_of
from tests.support.cluster import from_claim, from_snapshot, pools_in
from tests.support.repairs import reference

_MAX_TENANTS = 2
_GROWTH, _MAX_GROWTHS = 32 * MiB, 2


class User:
    def __init__(self, cluster, kind, seed, freezes, *, syncs=True):
        """`freezes` is the gate that a pod's own freeze passes."""
        self._freezes = freezes
        self.tenants, self.done = [], Counter()
        self._cluster, self._kind, self._syncs = cluster, kind, syncs
        self._random = random.Random(f"{seed} {kind}")
        self._names = (f"{kind}-{number}" for number in itertools.count())
        fstype = {} if kind == "block" else {"csi.storage.k8s.io/fstype": kind}
        self._class = cluster.storage_class(fstype, allowVolumeExpansion=True)
        self._mode = {"volumeMode": "Block" if kind == "block" else "Filesystem"}

    def act(self):
        tenant = self._random.choice(self.tenants) if self.tenants else None
        actions = [self._make] if len(self.tenants) < _MAX_TENANTS else [self._delete] * 2
        if tenant:
            actions += [self._replace_pod, self._random.choice([self._rebind, self._rename])]
            actions += [self._roll_back, self._move, self._move, self._fail_over] * (
                len(tenant.inherited) < MAX_ANCESTORS
            )
            actions += [self._replace_frozen_pod] * (self._kind != "block")
            if len(self.tenants) < _MAX_TENANTS and len(tenant.inherited) < MAX_ANCESTORS:
                actions += [self._clone, self._restore, self._restore_from_group] * 2
                actions += [self._restore_from_frozen] * (self._kind != "block")
            # A mounted ext4 may have to wait for its next mount, and a second resize for the first.
            again = tenant.growths == 0 or self._kind != "ext4"
            if again and tenant.size < SIZES[self._kind] + _MAX_GROWTHS * _GROWTH:
                actions += [self._resize] * 2
        action = self._random.choice(actions)
        action(tenant)
        self.done[action.__name__.strip("_").replace("_", " ")] += 1

    def _make(self, _):
        tenant = self._new(SIZES[self._kind])
        if self._random.random() < 0.5:  # so that claims are admitted and made as a group
            tenant.claims.append(f"{tenant.name}-extra")
            self._cluster.claim(tenant.claims[-1], "16Mi")
        tenant.start()

    def _clone(self, source):
        self._copy(source, source.runs, from_claim(source.claim))

    def _restore(self, source):
        runs = source.runs
        self._restore_from(source, runs, self._snapshot(source))

    def _restore_from_frozen(self, source):
        """As with Velero's hooks."""
        runs = source.runs
        with self._freezes.passing():
            self._freeze(source)
            name = self._snapshot(source)
            self._cluster.sh(source.name, "fsfreeze --unfreeze /data")
        self._restore_from(source, runs, name)

    def _restore_from_group(self, source):
        runs = source.runs
        group, members = self._group_snapshot(source)
        self._copy(source, runs, from_snapshot(members[source.claim]))
        self._cluster.remove("group", group)

    def _roll_back(self, tenant):
        """It must have all from before the snapshot, and none of the records that came after it."""
        cluster, runs = self._cluster, tenant.runs
        group, _ = self._group_snapshot(tenant)
        later = tenant.acknowledged + 2
        eventually(lambda: tenant.acknowledged > min(later, REGION_RECORDS - 1), "more writes")
        claims = [f"pvc/{claim}" for claim in tenant.claims]

        def rolled_back():
            # Repeated, it goes on with the same order, or after its end rolls back once more.
            cluster.moorage("rollback", *claims, "--to", group, "--yes")
            return True

        eventually(rolled_back, f"{tenant.name} to be rolled back")
        cluster.remove("pod", tenant.name)
        undone = tenant.continue_as(next(self._names), runs)
        tenant.start()
        self.done["records checked"] += tenant.verify()
        assert later >= REGION_RECORDS or later in tenant.missing(undone), "It kept later writes."
        kept = [name_of(one) for one in cluster.list("snapshot")]
        prefixes = tuple(f"{claim}-before-rollback-" for claim in tenant.claims)
        cluster.remove("snapshot", *(name for name in kept if name.startswith(prefixes)))
        cluster.remove("group", group)

    def _move(self, tenant):
        """A ConfigMap stands in for the pod's controller, and this for its making a successor."""
        cluster, name = self._cluster, next(self._names)
        owner = cluster.create("configmap", name)["metadata"]
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": owner["uid"]}
        cluster.patch(
            "pod", tenant.name, metadata={"ownerReferences": [reference | {"controller": True}]}
        )
        cluster.create("move", name, spec={"claims": [tenant.claim]})

        def outcome():
            phase = cluster.get("move", name).get("status", {}).get("phase")
            return phase in ("Done", "Failed") and phase

        self.done["of the moves, refused or sent back"] += (
            eventually(outcome, f"move {name}") != "Done"
        )
        cluster.remove("move", name)
        cluster.remove("pod", tenant.name)
        tenant.continue_as(next(self._names), tenant.runs)
        tenant.start()
        self.done["records checked"] += tenant.verify()

    def _fail_over(self, tenant):
        """By force. It must have all that it had synced before its standby's last refresh."""
        cluster, name, claims = self._cluster, next(self._names), tenant.claims
        if cluster.get("pod", tenant.name)["spec"].get("nodeSelector"):  # no other node would do
            self._replace_pod(tenant)
        old = [cluster.bound(claim)["spec"]["csi"]["volumeHandle"] for claim in claims]
        for claim in claims:
            cluster.patch("pvc", claim, metadata=standbys.annotated())
        node = standbys.protected(cluster, *claims, wait=eventually)
        runs = tenant.runs
        standbys.refreshed(cluster, node, tenant.claim, wait=eventually)

        def failed_over():
            cluster.create("move", name, spec={"claims": [tenant.claim], "failover": "forced"})
            if (phase := cluster.get("move", name).get("status", {}).get("phase")) == "Failed":
                cluster.remove("move", name)
            return phase == "Done"

        eventually(failed_over, f"the failover {name}")
        for claim in claims:
            cluster.patch("pvc", claim, metadata=standbys.annotated(interval="off"))
        cluster.remove("move", name)
        cluster.remove("pod", tenant.name)
        tenant.continue_as(next(self._names), runs)
        tenant.start()
        self.done["records checked"] += tenant.verify()
        for orphan in map(name_in, old):
            self._delete_orphan(orphan)

    def _delete_orphan(self, name):
        cluster = self._cluster

        def pools():
            return [pool for report in cluster.list("nodestorage") for pool in pools_in(report)]

        def is_listed():
            return any(name_in(one["id"]) == name for pool in pools() for one in pool["orphans"])

        def deleted():
            # A command that lost the API server may have given its order first.
            if not all(pool["healthy"] and name not in pool["volumes"] for pool in pools()):
                cluster.moorage("orphans", "delete", name, "--yes", namespaced=False)
            return True

        eventually(is_listed, f"{name} to be listed as an orphan")
        eventually(deleted, f"{name} to be deleted")

    def _group_snapshot(self, tenant):
        """Its name and its members, of all of the tenant's claims."""
        cluster, name = self._cluster, next(self._names)
        for claim in tenant.claims:
            cluster.patch("pvc", claim, metadata={"labels": {"group": name}})
        cluster.group_snapshot(name, group=name)
        eventually(
            lambda: cluster.get("group", name).get("status", {}).get("readyToUse"), f"group {name}"
        )
        return name, cluster.members(name)

    def _freeze(self, tenant):
        # The second fails only if the first, or an earlier try, has worked.
        script = "fsfreeze --freeze /data; fsfreeze --freeze /data 2>&1"
        assert "busy" in self._cluster.sh(tenant.name, script)

    def _snapshot(self, source):
        name = next(self._names)
        self._cluster.snapshot(name, source.claim)
        eventually(
            lambda: self._cluster.get("snapshot", name).get("status", {}).get("readyToUse"),
            f"snapshot {name}",
        )
        return name

    def _restore_from(self, source, runs, name):
        self._copy(source, runs, from_snapshot(name))
        self._cluster.remove("snapshot", name)

    def _copy(self, source, runs, data_source):
        """`runs` were acknowledged before the copy was asked for."""
        tenant = self._new(source.size, runs, data_source)
        tenant.start(self._random.choice([None, *self._cluster.nodes]))
        self.done["records checked"] += tenant.verify()
        ends = {self._cluster.get("pod", one.name)["spec"]["nodeName"] for one in (source, tenant)}
        self.done["of the copies, to another node"] += len(ends) - 1

    def _resize(self, tenant):
        tenant.size, tenant.growths = tenant.size + _GROWTH, tenant.growths + 1
        self._cluster.request(tenant.claim, str(tenant.size))
        grown = tenant.volume_has_grown if self._kind == "ext4" else tenant.has_grown
        eventually(grown, f"{tenant.name} to grow")

    def _replace_pod(self, tenant):
        self._cluster.remove("pod", tenant.name)
        tenant.start()

    def _replace_frozen_pod(self, tenant):
        with self._freezes.passing():
            self._freeze(tenant)
            self._replace_pod(tenant)

    def _rebind(self, tenant):
        self._give_volume_to(tenant, tenant.claim)

    def _rename(self, tenant):
        self._give_volume_to(tenant, next(self._names))

    def _give_volume_to(self, tenant, claim):
        """One patch reserves the Released PV and sets it back to Delete."""
        cluster = self._cluster
        volume = name_of(cluster.bound(tenant.claim))
        cluster.remove("pod", tenant.name)
        cluster.patch("pv", volume, spec={"persistentVolumeReclaimPolicy": "Retain"})
        cluster.remove("pvc", tenant.claim)
        eventually(lambda: cluster.get("pv", volume)["status"]["phase"] == "Released", "a release")
        change = {"claimRef": reference(cluster, claim), "persistentVolumeReclaimPolicy": "Delete"}
        cluster.patch("pv", volume, spec=change)
        cluster.claim(claim, tenant.size, self._class, **self._mode)
        assert name_of(cluster.bound(claim)) == volume
        tenant.claims[0] = claim
        tenant.start()

    def _delete(self, tenant):
        self.done["records checked"] += tenant.verify()
        self._cluster.remove("pod", tenant.name)
        self._cluster.remove("pvc", *tenant.claims)
        self.tenants.remove(tenant)

    def _new(self, size, inherited=(), data_source=()):
        name = next(self._names)
        self._cluster.claim(name, size, self._class, **self._mode, **dict(data_source))
        tenant = Tenant(self._cluster, name, self._kind, size, inherited, syncs=self._syncs)
        self.tenants.append(tenant)
        return tenant
