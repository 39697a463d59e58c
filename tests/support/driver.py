"""Runs `moorage driver` as a process, and calls it as Kubernetes would."""

import contextlib
import subprocess
import sys
import uuid
from pathlib import Path

import grpc
import pytest
import yaml
from google.protobuf.message_factory import GetMessageClass

from moorage.csi.proto import csi_pb2, inventory_pb2
from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.waiting import until

Code = grpc.StatusCode
PASSPHRASE = "correct horse"
LONGEST_CLAIM = {
    "csi.storage.k8s.io/pvc/namespace": "n" * 63,
    "csi.storage.k8s.io/pvc/name": "c" * 253,
}
METHODS = {
    method.name: method
    for module in (csi_pb2, inventory_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def capability(kind="ext4", mode="SINGLE_NODE_MULTI_WRITER", options=()):
    """`kind` is a filesystem, or "block"."""
    access = (
        {"block": {}} if kind == "block" else {"mount": {"fs_type": kind, "mount_flags": options}}
    )
    return {**access, "access_mode": {"mode": mode}}


@contextlib.contextmanager
def refused(code, *words):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code() == code, caught.value.details()
    for word in words:
        assert word in caught.value.details()


class Driver:
    def __init__(self, home, pools, *flags, env=None):
        self.home, self.flags, self.env = home, flags, env
        self.socket = home / "csi.sock"
        self.log = home / "driver.log"
        self.kubelet_dir = home / "kubelet"
        self.kubelet_dir.mkdir(exist_ok=True)
        self.pools_file = home / "pools.yaml"
        self.write_pools(pools)
        self.process = None
        self.default_pool = "default"
        self.secrets = {"passphrase": PASSPHRASE}  # only an encrypted volume has a use for them

    def write_pools(self, pools):
        draft = self.pools_file.with_suffix(".new")
        draft.write_text(pools if isinstance(pools, str) else yaml.safe_dump({"pools": pools}))
        draft.replace(self.pools_file)

    @property
    def command(self):
        return [
            *(sys.executable, "-m", "moorage", "driver", "--endpoint", f"unix://{self.socket}"),
            *("--node-name", "node-1", "--pools", self.pools_file),
            *("--kubelet-dir", self.kubelet_dir, *self.flags),
        ]

    def start(self):
        self.process = self.launch()
        until(self._answers, timeout=120)
        return self

    @contextlib.contextmanager
    def running(self):
        """With all of its pools ready for use."""
        try:
            self.start().wait_until_open()
            self.wait_until_wiped()
            yield self
        finally:
            self.kill()

    def launch(self):
        with self.log.open("ab") as log:
            return subprocess.Popen(self.command, stderr=log, env=self.env)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.channel.close()
            self.process = None

    def restart(self):
        self.kill()
        self.start()

    def _answers(self):
        if self.process.poll() is not None:
            pytest.fail(f"The driver exited: {self.log.read_text()}")
        self.channel = grpc.insecure_channel(
            f"unix:{self.socket}", [("grpc.use_local_subchannel_pool", 1)]
        )
        with contextlib.suppress(grpc.RpcError):
            return self.call("Probe").ready.value
        self.channel.close()
        return False

    def call(self, method_name, /, timeout=120, **fields):
        method = METHODS[method_name]
        request, reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        kind = self.channel.unary_stream if method.server_streaming else self.channel.unary_unary
        path = f"/{method.containing_service.full_name}/{method.name}"
        rpc = kind(path, request.SerializeToString, reply.FromString)
        while True:
            try:
                return rpc(request(**fields), timeout=timeout)
            except grpc.RpcError as error:
                # Long work is asked after until it is done, as Kubernetes does.
                if error.code() != Code.ABORTED or not error.details().endswith("% done."):
                    raise

    def create(self, size=32 * MiB, kind="ext4", name=None, pool=None, source=None, **fields):
        """`source` is a Volume, or what `Volume.snapshot` returned."""
        if isinstance(source, Volume):
            fields["volume_content_source"] = {"volume": {"volume_id": source.id}}
        elif source:
            fields["volume_content_source"] = {"snapshot": {"snapshot_id": source.snapshot_id}}
        made = self.call(
            "CreateVolume",
            name=name or f"pvc-{uuid.uuid4()}",
            capacity_range={"required_bytes": size},
            volume_capabilities=[capability(kind)],
            **{"parameters": {"pool": pool or self.default_pool}, **fields},
        ).volume
        return Volume(self, made.volume_id, made.capacity_bytes, kind, made.volume_context)

    def create_encrypted(self, *arguments, pool=None, **fields):
        parameters = {"pool": pool or self.default_pool, "encrypted": "true"}
        return self.create(*arguments, parameters=parameters, **fields)

    def group_snapshot(self, volumes, name=None):
        name, ids = name or f"snapshot-{uuid.uuid4()}", [volume.id for volume in volumes]
        return self.call(
            "CreateVolumeGroupSnapshot", name=name, source_volume_ids=ids
        ).group_snapshot

    def free(self, pool=None):
        parameters = {"pool": pool or self.default_pool}
        return self.call("GetCapacity", parameters=parameters).available_capacity

    def snapshot_ids(self):
        return [entry.snapshot.snapshot_id for entry in self.call("ListSnapshots").entries]

    def snapshot(self, snapshot_id):
        return self.call("ListSnapshots", snapshot_id=snapshot_id).entries[0].snapshot

    def delete_snapshot(self, snapshot):
        self.call("DeleteSnapshot", snapshot_id=snapshot.snapshot_id)

    def volume_ids(self):
        return [entry.volume.volume_id for entry in self.call("ListVolumes").entries]

    def report(self):
        reports = self.call("Watch")
        try:
            return next(reports)
        finally:
            reports.cancel()

    def pool(self, name=None):
        name = name or self.default_pool
        self.free(name)  # a report lags a moment behind, unless the pool has just been measured
        return next((pool for pool in self.report().pools if pool.name == name), None)

    def delete_everything(self):
        disks.clear(self.kubelet_dir)
        unlisted = (one for pool in self.report().pools for one in (*pool.volumes, *pool.standbys))
        for volume_id in {*self.volume_ids(), *(one.id for one in unlisted)}:
            self.call("DeleteVolume", volume_id=volume_id)
        for snapshot_id in self.snapshot_ids():
            self.call("DeleteMember", volume_id=snapshot_id)
        self.wait_until_wiped()

    def wait_until_open(self):
        def healthy():
            complaints = [pool.message for pool in self.report().pools if not pool.healthy]
            assert not complaints, complaints
            return True

        until(healthy)

    def wait_until_wiped(self):
        names = [pool.name for pool in self.report().pools]

        def wiped():
            for name in names:
                self.free(name)
            held = [one for pool in self.report().pools for one in (*pool.volumes, *pool.snapshots)]
            assert [one.name for one in held if not one.ready] == []
            return True

        until(wiped)


class Volume:
    def __init__(self, driver, volume_id, size, kind, context=None):
        self.context = dict(context or {})
        self.driver, self.id, self.size, self.kind = driver, volume_id, size, kind
        self.name = volume_id.rpartition(":")[2]
        self.directory = driver.kubelet_dir / self.name
        self.staging = self.directory / "staging"

    def stage(self, kind=None, timeout=120, **access):
        self.staging.mkdir(parents=True, exist_ok=True)
        self._call(
            "NodeStageVolume",
            timeout=timeout,
            staging_target_path=str(self.staging),
            volume_capability=capability(self.kind if kind is None else kind, **access),
            secrets=self.driver.secrets,
        )
        return self

    def publish(self, pod="pod", readonly=False, **access):
        target = self.directory / pod
        self._call(
            "NodePublishVolume",
            staging_target_path=str(self.staging),
            target_path=str(target),
            volume_capability=capability(self.kind, **access),
            readonly=readonly,
            secrets=self.driver.secrets,
        )
        return target

    def unpublish(self, pod="pod"):
        self._call("NodeUnpublishVolume", target_path=str(self.directory / pod))

    def unstage(self):
        self._call("NodeUnstageVolume", staging_target_path=str(self.staging))

    def delete(self):
        self._call("DeleteVolume")

    def snapshot(self, name=None):
        name = name or f"snapshot-{uuid.uuid4()}"
        return self.driver.call("CreateSnapshot", name=name, source_volume_id=self.id).snapshot

    def grow(self, size, **capacity):
        """The controller's part; `grow_on_node` is kubelet's."""
        capacity["required_bytes"] = size
        reply = self._call("ControllerExpandVolume", capacity_range=capacity)
        self.size = reply.capacity_bytes
        return reply

    def grow_on_node(self, pod="pod"):
        path, capacity = str(self.directory / pod), {"required_bytes": self.size}
        return self._call("NodeExpandVolume", volume_path=path, capacity_range=capacity)

    def modify(self, **attributes):
        self._call("ControllerModifyVolume", mutable_parameters=attributes)

    def stats(self, pod="pod"):
        return self._call("NodeGetVolumeStats", volume_path=str(self.directory / pod)).usage

    def condition(self, pod="pod"):
        reply = self._call("NodeGetVolumeStats", volume_path=str(self.directory / pod))
        return reply.volume_condition

    @contextlib.contextmanager
    def mounted(self):
        yield self.stage().publish()
        self.unpublish()
        self.unstage()

    def _call(self, method_name, **fields):
        return self.driver.call(method_name, volume_id=self.id, **fields)


def file_pool(path: Path, name="default", **settings):
    return {"name": name, "type": "file", "path": str(path), **settings}
