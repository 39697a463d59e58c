"""A pool on disks that can lose their power, with a tenant, and the invariants that must hold."""

import contextlib
import itertools
import subprocess
from pathlib import Path

import grpc

from moorage.util.quantity import GiB, MiB
from tests.faults import injection
from tests.faults.injection import Fault, Fuse
from tests.faults.rigged_driver import RiggedDriver
from tests.support import disks
from tests.support.waiting import until

SIZE = 16 * MiB
GROUP = "rigged"  # the other tests' driver may have the usual name


class Rig:
    def __init__(self, scratch, kind):
        self.kind = kind
        self.home = disks.make_filesystem(scratch / "x", 32 * GiB) / "rig"  # for its reflinks
        self.home.mkdir()
        self.pool = kind.pool(self.home)
        if "volumeGroup" in self.pool:
            self.pool["volumeGroup"] = GROUP
        # The bytes that another driver's volume has of the pool, by the name that it is to get.
        self.foreign = {}
        self._fuse = Fuse(self.home)
        self._notes = (f"note {number}".encode() for number in itertools.count())
        self.driver = RiggedDriver(self.home, [self.pool])
        self.driver.default_pool = kind.name

    def start(self):
        self.driver.start().wait_until_open()
        self.driver.wait_until_wiped()
        self._total = self.driver.free()
        # It is in use throughout. Operations take it as their source, or must leave it alone.
        self.tenant = self.driver.create(SIZE)
        self._mount_tenant()
        self.write_note(self.tenant)

    def write_note(self, volume):
        volume.note = next(self._notes)
        # Under a new name, so that the directory must be durable too.
        disks.write_durably(volume.staging / "draft", volume.note)
        (volume.staging / "draft").replace(volume.staging / "note")
        disks.sync(volume.staging)

    def strike(self, operation, fault, step):
        """Returns the step that was struck, or nothing if the operation has fewer."""
        operation.prepare()
        others = self._names() - operation.subjects
        self._fuse.light(fault, step)
        acknowledged = _succeeds(operation.run)
        struck = self._fuse.put_out()
        print(f"{fault.name} before step {step}: {struck or 'the end'}", flush=True)
        assert struck or acknowledged
        if fault is Fault.POWER_CUT:
            if not struck:
                injection.keep_disks_as_they_are(self.home)
            self._cycle_power()
        elif fault is Fault.KILL:
            self.driver.restart()
        self._check(others, lambda: operation.subjects)
        if not acknowledged:
            operation.check_unfinished()
            until(lambda: _succeeds(operation.run), what="the repeated operation")
        operation.check()
        operation.undo()
        self._check(others)
        return struck

    def _check(self, others, subjects=frozenset):
        """Only the subjects may have come or gone."""
        until(lambda: self._is_settled(others, subjects()))
        assert (self.tenant.staging / "note").read_bytes() == self.tenant.note
        self.write_note(self.tenant)

    def _is_settled(self, others, subjects):
        pool = self.driver.pool()
        # An image that is taken in place has its record a moment before its data.
        awaited = any(f"{one} is missing" in pool.message for one in subjects if "-import" in one)
        assert pool.healthy
        assert awaited or pool.message == ""
        held = {one.name: one for one in (*pool.volumes, *pool.snapshots, *pool.standbys)}
        assert held.keys() - subjects == others
        # What has come of an import, or of a copy from another node, is kept for it to resume.
        resumable = [one for one in held.values() if one.source_id or one.import_id]
        assert all(one.ready or (one in resumable and not one.deleting) for one in held.values())
        if not any(one.standby.role for one in held.values()):  # whose snapshots aren't listed
            sizes = self.foreign | {name: one.size_bytes for name, one in held.items()}
            assert pool.free_bytes + sum(sizes.values()) == self._total
            assert self._stored() <= held.keys()
        assert self.kind.directories or not disks.is_frozen(self.tenant.staging)
        if not subjects:
            mounted = disks.mounts_under(self.driver.kubelet_dir)
            assert mounted == [str(self.tenant.staging), str(self.tenant.directory / "pod")]
            images = [path.stem for path in disks.loop_backings().values() if self._is_image(path)]
            assert set(images) <= {self.tenant.name}
            assert len(images) <= 1
        return True

    def _stored(self):
        """What takes space, as the kernel shows it. A disk's space is in the accounts alone."""
        if "path" in self.pool:
            return {path.name.partition(".")[0] for path in Path(self.pool["path"]).glob("*/*")}
        prefix = f"{self.pool.get('volumeGroup')}-moorage"
        mapped = (path.read_text().strip() for path in Path("/sys/block").glob("dm-*/dm/name"))
        ours = (name.removeprefix(prefix) for name in mapped if name.startswith(prefix))
        return {name.replace("--", "-").lstrip("-") for name in ours if "_thin" not in name}

    def _is_image(self, path):
        return path.is_relative_to(self.home) and ".img" in path.name

    def _names(self):
        pool = self.driver.pool()
        return {one.name for one in (*pool.volumes, *pool.snapshots)}

    def _mount_tenant(self):
        self.tenant.stage().publish()

    def _cycle_power(self):
        self.driver.kill()
        self.driver.wait_for_commands()
        images = sorted(self.home.glob("*.disk"))
        points = [image.with_suffix("") for image in images if image.with_suffix("").is_dir()]
        options = ["prjquota" in disks.findmnt("OPTIONS", point) for point in points]
        self._thaw()
        disks.clear(self.home)
        for image in images:
            image.with_suffix(".kept").replace(image)
            if image.with_suffix(".dev").is_symlink():
                disks.make_device(image.with_suffix(".dev"))
        for point, quotas in zip(points, options, strict=True):
            device = disks.attach(point.with_suffix(".disk"))
            disks.run("mount", "-o", "prjquota" if quotas else "defaults", device, point)
        self.driver.start().wait_until_open()
        self._mount_tenant()

    def _thaw(self):
        """Unmounted while frozen or suspended, a filesystem would hold its device for good."""
        for mapped in Path("/sys/block").glob("dm-*/dm"):
            name = (mapped / "name").read_text().strip()
            if name.startswith(f"{GROUP}-") and int((mapped / "suspended").read_text()):
                disks.run("dmsetup", "resume", "--noudevsync", name)
        for point in disks.mounts_under(self.driver.kubelet_dir):
            if point.endswith("/staging") and not self.kind.directories:
                subprocess.run(["fsfreeze", "--unfreeze", point], capture_output=True)

    def close(self):
        self.driver.close()
        self._fuse.close()
        self._thaw()


def _succeeds(calls):
    with contextlib.suppress(grpc.RpcError):
        calls()
        return True
    return False
