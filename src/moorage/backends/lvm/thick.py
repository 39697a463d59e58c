"""Volumes as plain logical volumes."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

from moorage.backends.lvm.backend import TEMPORARY_TAG, LvmBackend, lv_name, own_volumes
from moorage.host import direct_io
from moorage.pools.backend import Freeze, Usage
from moorage.pools.record import Volume
from moorage.util.errors import NoRoom, WrongState
from moorage.util.quantity import GiB, MiB, human_size, round_up

# lvm's own wiping covers only signatures, so all the zeroing is ours.
_UNWIPED = ("--zero=n", "--wipesignatures=n")
_SPARE = "moorage_spare-"
# The room for what is written to a volume while it is being copied, if the group has that much.
_CHANGES_SHARE, _CHANGES_AT_LEAST = 0.25, GiB


class ThickBackend(LvmBackend):
    zero_before_use = zero_after_use = views = True

    def measure(self, volumes: Sequence[Volume]) -> Usage:
        # The report may predate our own latest volumes. They then count as owed, which is the same.
        group = self._group.report()
        spares = [found for found in group.lv if found.lv_name.startswith(_SPARE)]
        return Usage(
            available=group.totals.vg_free,
            allocated=sum(found.lv_size for found in (*own_volumes(group), *spares)),
            unit=max(MiB, group.totals.vg_extent_size),
            warnings=self._group.gate.notes,
            fault=self._group.fault() or self._metadata_fault(),
            after_forgetting=self._group.after_forgetting(),
        )

    def allocate(self, volume: Volume) -> None:
        size = f"--size={volume.size}b"
        self._create(volume, size, *_UNWIPED, self._lvm.group, needs=volume.size)

    @contextlib.contextmanager
    def view(self, volume: Volume, freeze: Freeze) -> Iterator[Path]:
        name, totals = f"moorage_view-{secrets.token_hex(8)}", self._group.report(0).totals
        wanted = min(volume.size * 1.01 + MiB, max(volume.size * _CHANGES_SHARE, _CHANGES_AT_LEAST))
        room = min(round_up(int(wanted), totals.vg_extent_size), totals.vg_free)
        if not room:
            raise NoRoom(
                f"Copying volume {volume.name} needs some free space in {self._spec.location}, "
                "for what is written to it meanwhile."
            )
        self.attach(volume)
        origin = self._lvm.path(lv_name(volume))
        with contextlib.ExitStack() as stack:
            with self._freezing(volume, freeze):
                arguments = ("--snapshot", "--chunksize=64k", "--permission=r", origin)
                view = stack.enter_context(self._temporary(name, room, *arguments))
            try:
                yield view
            except OSError as error:
                if (found := self._find(name)) and found.lv_attr[4] == "I":
                    raise WrongState(
                        f"More than {human_size(room)} was written to volume {volume.name} while "
                        "it was being copied. It is unharmed. Try again when it is less busy."
                    ) from error
                raise

    def grow(self, volume: Volume, size: int, watch: direct_io.Watcher) -> None:
        """A raw volume's tenant could read new extents at once, so they are zeroed elsewhere."""
        more = size - self._size(volume)
        if more <= 0:
            return
        name = f"{_SPARE}{secrets.token_hex(8)}"
        with contextlib.ExitStack() as holding_turn:
            with self._temporary(name, more, *_UNWIPED, self._lvm.group) as spare:
                direct_io.zero(spare, 0, more, watch)
                holding_turn.enter_context(self._lvm.turn)  # or a new volume might take them
                group = self._group.report(max_age=0)
                ids = [found.lv_uuid for found in group.lv if found.lv_name == name]
                zeroed = [
                    extents
                    for segment in group.seg
                    if segment.lv_uuid in ids
                    for extents in segment.seg_pe_ranges.split()
                ]
            if not zeroed:  # given no extents, lvextend would take any
                raise WrongState(f"{self._lvm.path(name)} was removed while it was in use.")
            self._extend(volume, size, "--alloc=anywhere", *zeroed)

    @contextlib.contextmanager
    def _temporary(self, name: str, size: int, *arguments: str) -> Iterator[Path]:
        fixed = (f"--name={name}", f"--size={size}b", f"--addtag={TEMPORARY_TAG}")
        self._temporaries.add(name)
        try:
            with self._changing(needs=size):
                self._lvm.run("lvcreate", *fixed, "--ignoreactivationskip", *arguments)
            yield self._lvm.activate(name)
        finally:
            with self._lvm.turn:
                self._temporaries.remove(name)
                if self._lvm.device(name) or self._find(name):
                    self._discard(name)
