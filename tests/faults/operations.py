"""What is struck. `run` makes the CSI calls, and is repeated until they succeed."""

import contextlib
import itertools
import os
import uuid
from pathlib import Path

import grpc
import pytest

from moorage.host.filesystems import FILESYSTEMS
from tests.faults.rig import SIZE
from tests.support import cgroups, disks
from tests.support.imports import ImportOrder, rawfile
from tests.support.moves import MoveOrder
from tests.support.rollbacks import RollbackOrder
from tests.support.standbys import StandbyOrder
from tests.support.waiting import until

_turns = itertools.count()


class Operation:
    subject = ""  # the name of what it makes or deletes

    def __init__(self, rig):
        self.rig, self.driver, self.tenant = rig, rig.driver, rig.tenant

    @staticmethod
    def applies(kind):
        return True

    @property
    def subjects(self):
        return {self.subject}

    def prepare(self):
        self.claim = str(uuid.uuid4())
        self.subject = f"pvc-{self.claim}"

    def check_unfinished(self):
        pass

    def check(self):
        pass

    def undo(self):
        self.volume.delete()

    def close(self):
        pass

    def new_volume(self, kind="ext4", source=None):
        return self.driver.create(SIZE, kind, self.subject, source=source)

    def check_note(self, volume, note):
        assert (volume.stage().staging / "note").read_bytes() == note
        volume.unstage()


class _OnRawBytes(Operation):
    """Each volume is soiled, so that the next one in its place would show it."""

    def new_volume(self):
        return super().new_volume("ext4" if self.rig.kind.directories else "block")

    def require_blank_then_soil(self, volume):
        with volume.mounted() as path:
            if path.is_dir():
                assert not any(path.iterdir())
                disks.write_durably(path / "secret", b"secret")
            else:
                assert path.read_bytes() == bytes(volume.size)
                for offset in (0, volume.size - 6):
                    disks.write_durably(path, b"secret", "r+b", offset)


class Create(_OnRawBytes):
    def run(self):
        self.volume = self.new_volume()

    def check(self):
        self.require_blank_then_soil(self.volume)


class Delete(_OnRawBytes):
    def prepare(self):
        super().prepare()
        self.volume = self.new_volume()
        self.require_blank_then_soil(self.volume)

    def run(self):
        self.volume.delete()

    def undo(self):
        pass


class Stage(Operation):
    """The first, which formats."""

    def prepare(self):
        super().prepare()
        self.volume = self.new_volume()

    def run(self):
        self.rig.write_note(self.volume.stage())

    def check(self):
        self.check_note(self.volume, self.volume.note)
        (stored,) = (one for one in self.driver.pool().volumes if one.name == self.subject)
        assert stored.delivered


class Publish(Operation):
    def run(self):
        self.tenant.publish("reader", readonly=True)

    def check(self):
        path = self.tenant.publish("reader", readonly=True)
        assert (path / "note").read_bytes() == self.tenant.note
        assert os.statvfs(path).f_flag & os.ST_RDONLY

    def undo(self):
        self.tenant.unpublish("reader")


class _OnUsedVolume(Operation):
    def prepare(self):
        super().prepare()
        self.volume = self.new_volume().stage()
        self.volume.publish()
        self.rig.write_note(self.volume)


class Unmount(_OnUsedVolume):
    def run(self):
        self.volume.unpublish()
        self.volume.unstage()

    def check(self):
        assert not disks.mounts_under(self.volume.directory)
        self.check_note(self.volume, self.volume.note)


class Resize(_OnUsedVolume):
    """Of a volume in use. Where the kernel won't grow a mounted ext4, the next stage does."""

    @staticmethod
    def applies(kind):
        return kind.grows

    def run(self):
        reply = self.volume.grow(2 * SIZE)
        if reply.node_expansion_required and FILESYSTEMS["ext4"].grows_while_mounted:
            self.volume.stage().publish()
            self.volume.grow_on_node()

    def check(self):
        self.volume.unpublish()
        self.volume.unstage()
        self.check_note(self.volume, self.volume.note)
        with self.volume.mounted():
            assert self.volume.stats()[0].total > SIZE


class ResizeXfs(_OnUsedVolume):
    """Of a volume in use, which is frozen for a moment. At 300Mi, it is too slow in the guest."""

    @staticmethod
    def applies(kind):
        return StageGrown.applies(kind) and not kind.in_guest

    def new_volume(self):
        volume = super().new_volume("xfs")
        self.size = volume.size + 2 * SIZE
        return volume

    def run(self):
        self.volume.grow(self.size)
        self.volume.stage().publish()
        self.volume.grow_on_node()

    def check(self):
        assert not disks.is_frozen(self.volume.stage().staging)
        self.volume.unpublish()
        self.volume.unstage()
        self.check_note(self.volume, self.volume.note)
        with self.volume.mounted() as path:
            assert f" blocks={self.size // 4096}," in disks.run("xfs_info", path)


class StageGrown(Operation):
    """Of a volume that was resized while no pod had it."""

    @staticmethod
    def applies(kind):
        return kind.grows and not kind.directories

    def prepare(self):
        super().prepare()
        self.volume = self.new_volume().stage()
        self.rig.write_note(self.volume)
        self.volume.unstage()
        self.volume.grow(2 * SIZE)

    def run(self):
        self.volume.stage()

    def check(self):
        # A filesystem that can't grow is mounted all the same, and grows the next time.
        self.check_note(self.volume, self.volume.note)
        assert disks.filesystem_size(self.volume.stage().staging) > SIZE
        self.volume.unstage()


class Snapshot(Operation):
    @staticmethod
    def applies(kind):
        return kind.snapshots

    def prepare(self):
        super().prepare()
        self.possible = {self.tenant.note}

    def run(self):
        self.possible.add(self.tenant.note)  # a repeated call may find the first one's snapshot
        self.snapshot = self.tenant.snapshot(self.subject)

    def check(self):
        restored = self.driver.create(SIZE, source=self.snapshot)
        assert (restored.stage().staging / "note").read_bytes() in self.possible
        restored.unstage()
        restored.delete()

    def undo(self):
        self.driver.delete_snapshot(self.snapshot)


class GroupSnapshot(_OnUsedVolume):
    """Of the tenant and one more volume, both in use."""

    @staticmethod
    def applies(kind):
        return kind.snapshots and not kind.directories

    @property
    def subjects(self):
        return {self.subject, *(f"group-{self.claim}-{index}" for index in range(2))}

    def prepare(self):
        super().prepare()
        self.possible = set()

    def run(self):
        self.rig.write_note(self.volume.stage())
        self.possible.add((self.tenant.note, self.volume.note))
        self.group = self.driver.group_snapshot([self.tenant, self.volume], f"group-{self.claim}")

    def check(self):
        assert not disks.is_frozen(self.volume.stage().staging)
        notes = {}
        for snapshot in self.group.snapshots:
            restored = self.driver.create(SIZE, source=snapshot)
            notes[snapshot.source_volume_id] = (restored.stage().staging / "note").read_bytes()
            restored.unstage()
            restored.delete()
        assert (notes[self.tenant.id], notes[self.volume.id]) in self.possible

    def undo(self):
        self.driver.call(
            "DeleteVolumeGroupSnapshot", group_snapshot_id=self.group.group_snapshot_id
        )
        self.volume.unpublish()
        self.volume.unstage()
        self.volume.delete()


class Rollback(Operation):
    """Of two volumes, which kubelet has left staged. Whatever can be mounted is of one state."""

    @staticmethod
    def applies(kind):
        return kind.snapshots

    @property
    def subjects(self):
        kept = {f"snapshot-rollback-{self.order.id}-{index}" for index in range(2)}
        return kept | {name for one in self.volumes for name in (one.name, f"of-{one.name}")}

    def prepare(self):
        self.volumes = [self.driver.create(SIZE).stage() for _ in range(2)]
        self.old = self._write_notes()
        self.snapshots = [one.snapshot(f"of-{one.name}") for one in self.volumes]
        self.new = self._write_notes()
        self.order = RollbackOrder(self.driver, *zip(self.volumes, self.snapshots, strict=True))

    def _write_notes(self):
        for volume in self.volumes:
            self.rig.write_note(volume)
        return [volume.note for volume in self.volumes]

    def run(self):
        self.kept = self.order.send().kept

    def check_unfinished(self):
        found = set()
        for volume, old, new in zip(self.volumes, self.old, self.new, strict=True):
            with contextlib.suppress(grpc.RpcError):
                note = (volume.stage().publish() / "note").read_bytes()
                found.add({old: "old", new: "new"}[note])
                volume.unpublish()
        assert len(found) <= 1

    def check(self):
        for volume, old, new in zip(self.volumes, self.old, self.new, strict=True):
            self.check_note(volume, old)
            restored = self.driver.create(SIZE, source=self.driver.snapshot(self.kept[volume.id]))
            self.check_note(restored, new)
            restored.delete()

    def undo(self):
        for snapshot_id in (*self.kept.values(), *(one.snapshot_id for one in self.snapshots)):
            self.driver.call("DeleteMember", volume_id=snapshot_id)
        for volume in self.volumes:
            volume.delete()


class Move(Operation):
    """Of two volumes that change after the first pass. The driver is both ends of the link."""

    @property
    def subjects(self):
        pool, names = self.driver.pool(), {one.name for one in self.volumes}
        names |= {one["target_id"].rpartition(":")[2] for one in self.order.members}
        return names | {one.name for one in pool.snapshots if one.move_id == self.order.id}

    def prepare(self):
        self.volumes = [self.driver.create(SIZE).stage() for _ in range(2)]
        for volume in self.volumes:
            self.rig.write_note(volume)
        self.order = MoveOrder(self.driver, self.driver, *self.volumes)
        self.fenced = self.committed = False

    def run(self):
        if not self.fenced:
            self.order.one_round()
            for volume in self.volumes:
                self.rig.write_note(volume.stage())
            self.fenced = True
        if not self.committed:
            self.order.commit()
            self.committed = True
        self.end()

    def end(self):
        self.order.finish()

    def check_unfinished(self):
        """Once a new copy can be mounted, no old one can."""
        stored = {one.id: one for one in self.driver.pool().volumes}
        if any(one["target_id"] in self.driver.volume_ids() for one in self.order.members):
            for volume in (one for one in self.volumes if one.id in stored):
                with pytest.raises(grpc.RpcError):
                    volume.stage()

    def check(self):
        for volume, copy in zip(self.volumes, self.order.copies, strict=True):
            self.check_note(copy, volume.note)
            assert volume.id not in self.driver.volume_ids()

    def undo(self):
        for copy in self.order.copies:
            copy.delete()


class MoveBack(Move):
    """From the latest point, when the target has committed."""

    def prepare(self):
        super().prepare()
        self.order.commit()
        self.fenced = self.committed = True

    def end(self):
        assert self.order.at_target("ABANDON").state == "Abandoned"
        assert self.order.at_source("RELEASE") == "Released"

    def check(self):
        for volume, copy in zip(self.volumes, self.order.copies, strict=True):
            self.check_note(volume, volume.note)
            assert copy.id not in self.driver.volume_ids()

    def undo(self):
        for volume in self.volumes:
            volume.delete()


class Refresh(Operation):
    """Of a standby of two volumes in use, which have changed. The driver is both ends."""

    @staticmethod
    def applies(kind):
        return kind.name in ("default", "thin")

    @property
    def subjects(self):
        return {*self.order.names, *(one.name for one in self.volumes)}

    def prepare(self):
        self.volumes = [self.driver.create(SIZE).stage() for _ in range(2)]
        self.order = StandbyOrder(self.driver, self.driver, *self.volumes).at_source("MARK")
        self.states, self.copies = [], None
        self._write_notes()
        self.order.refresh()
        self._write_notes()

    def _write_notes(self):
        for volume in self.volumes:
            self.rig.write_note(volume)
        self.states.append([volume.note for volume in self.volumes])

    def run(self):
        if not self.copies:
            if self.order.attempt().message:
                raise grpc.RpcError
            del self.states[:-1]

    def check_unfinished(self):
        """Every other time, its source is lost just then."""
        if next(_turns) % 2:
            self.copies = until(self._promoted)

    def _promoted(self):
        with contextlib.suppress(grpc.RpcError):
            return self.order.promote()
        return None

    def check(self):
        self.copies = self.order.promote()
        assert [(one.stage().staging / "note").read_bytes() for one in self.copies] in self.states

    def undo(self):
        for volume in (*self.volumes, *self.copies):
            volume.unstage()
            volume.delete()


class FirstCopy(Refresh):
    def prepare(self):
        self.volumes = [self.driver.create(SIZE).stage() for _ in range(2)]
        self.order = StandbyOrder(self.driver, self.driver, *self.volumes)
        self.states, self.copies = [], None
        self._write_notes()

    def run(self):
        self.order.at_source("MARK")
        super().run()

    def check_unfinished(self):
        pass


class Failover(Refresh):
    """The promotion, and the fence that the old copies then get."""

    def prepare(self):
        super().prepare()
        del self.states[-1]
        for volume in self.volumes:
            volume.unstage()

    def run(self):
        self.copies = self.order.promote()
        self.order.at_source("CHECK")

    def check_unfinished(self):
        pass

    def check(self):
        super().check()
        for volume in self.volumes:
            with pytest.raises(grpc.RpcError, match="has failed over"):
                volume.stage()


class Restore(Operation):
    """From a snapshot. Where the pool has none, it clones a volume that is not in use."""

    def __init__(self, rig):
        super().__init__(rig)
        if rig.kind.snapshots:
            self.source, self.note = self.tenant.snapshot(), self.tenant.note
        else:
            self.source = self.driver.create(SIZE).stage()
            rig.write_note(self.source)
            self.source.unstage()
            self.note = self.source.note

    def run(self):
        self.volume = self.new_volume(source=self.source)

    def check(self):
        self.check_note(self.volume, self.note)

    def close(self):
        if self.rig.kind.snapshots:
            self.driver.delete_snapshot(self.source)
        else:
            self.source.delete()


class Copy(Restore):
    """The driver is both ends of the link."""

    def run(self):
        self.volume = self.driver.copy_from(
            self.driver, self.source, SIZE, "ext4", claim=self.claim
        )


class Import(Operation):
    """By a copy, from a directory that the power cut spares."""

    def prepare(self):
        self.old, self.note = self.rig.home.parent / "old", uuid.uuid4().bytes
        self.old.mkdir(exist_ok=True)
        (self.old / "note").write_bytes(self.note)
        self.order = ImportOrder(self.driver, SIZE, host_path=self.old)
        self.order.survey()
        self.subject, self._steps = self.order.name, ["COPY", "FINISH"]

    def run(self):
        while self._steps:  # one that was acknowledged is not asked for again
            self.order.take(self._steps[0])
            del self._steps[0]
        self.volume = self.order.commit()

    def check(self):
        self.check_note(self.volume, self.note)
        assert (self.old / "note").read_bytes() == self.note

    def undo(self):
        self.order.take("END")
        self.volume.delete()


class Adopt(Import):
    """In place. At every step the data is under one of its two names."""

    @staticmethod
    def applies(kind):
        return kind.name in ("default", "no-reflinks", "thick", "thin")

    def prepare(self):
        self.note, files = uuid.uuid4().bytes, self.rig.home.parent / "old"
        files.mkdir(exist_ok=True)
        (files / "note").write_bytes(self.note)
        if path := self.rig.pool.get("path"):
            data, source = rawfile(Path(path).parent / "rawfile", SIZE, fstype=None)
        else:
            group, source = self.rig.pool["volumeGroup"], {"logical_volume": uuid.uuid4().hex}
            shape = (
                ("-V", "16m", "-T", f"{group}/moorage_thin")
                if self.rig.pool.get("thin")
                else ("-L", "16m", group)
            )
            disks.lvm("lvcreate", "-y", "-n", source["logical_volume"], *shape)
            data = f"/dev/mapper/{group}-{source['logical_volume']}"
        disks.run("mkfs.ext4", "-q", "-d", files, data)
        disks.run("sync", data, *(["--file-system"] if path else []))
        self.old, self.order = files, ImportOrder(self.driver, **source)
        assert self.order.survey().in_place
        self.subject, self._steps = self.order.name, ["FINISH"]
        if self.rig.kind.name == "thick":
            self.rig.foreign[self.subject] = SIZE

    def undo(self):
        super().undo()
        self.rig.foreign.clear()


class Modify(_OnUsedVolume):
    """Of the IO limits of a volume in use."""

    @staticmethod
    def applies(kind):
        return kind.in_guest and not kind.directories

    def run(self):
        self.volume.modify(iops="700")

    def check(self):
        assert cgroups.limits_of(self.volume.stage().staging) == {"riops": 700, "wiops": 700}
        self.volume.unpublish()
        self.volume.unstage()
        assert cgroups.limits() == {}
        self.check_note(self.volume, self.volume.note)


class StageEncrypted(Stage):
    """The first, which writes the header too."""

    applies = staticmethod(Modify.applies)

    def new_volume(self):
        return self.driver.create_encrypted(SIZE, "ext4", self.subject)


class ChangePassphrase(StageEncrypted):
    """At every step one of the two opens it, and in the end only the new one does."""

    def prepare(self):
        super().prepare()
        super().run()
        self.volume.unstage()
        self.old, self.new = self.driver.secrets, {"passphrase": self.claim}
        self.driver.secrets = self.new | {"previousPassphrase": self.old["passphrase"]}

    def run(self):
        self.volume.stage()

    def check(self):
        self.volume.unstage()
        self.driver.secrets = self.old
        with pytest.raises(grpc.RpcError, match="doesn't open"):
            self.volume.stage()
        self.driver.secrets = self.new
        self.check_note(self.volume, self.volume.note)


ALL = (
    *(Create, Stage, Publish, Unmount, Snapshot, Restore, Copy),
    *(Resize, StageGrown, Delete, ResizeXfs, GroupSnapshot, Rollback, Move, MoveBack),
    *(Refresh, FirstCopy, Failover, Import, Adopt),
    *(Modify, StageEncrypted, ChangePassphrase),
)
