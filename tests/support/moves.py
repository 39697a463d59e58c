"""A move, as the two agents order it of their drivers."""

import secrets

import grpc

from tests.support.driver import Code, Volume
from tests.support.waiting import until


class MoveOrder:
    def __init__(self, source, target, *members, pool=None):
        """Each member is a Volume, or what `Volume.snapshot` returned."""
        self.id, self.source, self.target = secrets.token_hex(8), source, target
        self._members, pool = members, pool or target.default_pool
        for one in source.report().pools:
            source.free(one.name)  # so that the report is fresh
        stored = {one.id: one.generation for pool in source.report().pools for one in pool.volumes}
        self.members = [
            {
                "source_id": one.id,
                "target_id": f"v1:{pool}:{one.name[:40]}-{self.id[:7]}",
                "pool": pool,
                "generation": stored[one.id],
            }
            if isinstance(one, Volume)
            else {
                "source_id": one.snapshot_id,
                "target_id": one.snapshot_id,
                "pool": pool,
                "snapshot": True,
            }
            for one in members
        ]

    def at_source(self, action, members=None):
        return self._call(self.source, self.target, action, members).state

    def at_target(self, action, members=None):
        return self._call(self.target, self.source, action, members)

    def _call(self, driver, peer, action, members):
        members = self.members if members is None else members
        order = {"id": self.id, "namespace": "test", "name": self.id, "members": members}

        def answered():
            try:
                return [driver.call("Move", action=action, peer=peer.home.name, **order)]
            except grpc.RpcError as error:
                if error.code() != Code.ABORTED or "still running" not in error.details():
                    raise
            return None

        return until(answered)[0]

    def one_round(self):
        """Copy ahead, at once even if the target would pause."""
        self.at_source("SEND")
        before = self.at_target("LOOK").passes
        while (reply := self.at_target("RECEIVE_LAST")).passes == before:
            assert reply.state == "Receiving"
        return reply

    def commit(self):
        """The new copies, once their pods have let go of the old."""
        assert self.at_source("STOP") in ("Stopped", "Sealed")
        while (reply := self.at_target("RECEIVE_LAST")).state == "Receiving":
            pass
        self._sizes = {copy.id: copy.size_bytes for copy in reply.copies}
        return self.copies

    @property
    def copies(self):
        return [
            Volume(self.target, member["target_id"], self._sizes[member["target_id"]], one.kind)
            for one, member in zip(self._members, self.members, strict=True)
            if isinstance(one, Volume)
        ]

    def finish(self):
        assert self.at_target("KEEP").state == "Used"
        assert self.at_source("REMOVE") == "Removed"

    def run(self):
        self.one_round()
        copies = self.commit()
        self.finish()
        return copies
