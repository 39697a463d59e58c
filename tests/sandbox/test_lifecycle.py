"""Real sandboxes, from `up` to `down`."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from moorage.host import loop
from moorage.host.commands import CommandFailed, run
from moorage.sandbox import images
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.directory import SandboxDirectory
from moorage.sandbox.node import POOL_PATH
from moorage.sandbox.waiting import wait_until
from moorage.util.errors import Unavailable
from tests.sandbox.support import COMMAND, attachment, cgroups_of, moorage, processes_of, succeed

pytestmark = pytest.mark.root

SMALL = ["--bare", "--nodes", "1", "--pool-size", "1Gi"]
SYSCTLS = [
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
    "kernel/hostname",
    "net/ipv4/ip_forward",
]


@pytest.fixture
def directory(tmp_path):
    """Too long for a socket's address, and awkward to quote."""
    path = tmp_path / "it's a, b:c" / ("long" * 30)
    yield path
    succeed("sandbox", "down", "--dir", path)


def sysctls():
    return {name: Path("/proc/sys", name).read_text() for name in SYSCTLS}


def run_pod(sandbox, name):
    sandbox.kubectl("run", name, f"--image={images.BUSYBOX}", "--", "sleep", "inf")
    sandbox.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=100s")


def stack_loops(sandbox, name):
    """As a raw volume has them: the pool's, the driver's on an image, and kubelet's on that."""
    image = f"{POOL_PATH}/{name}"
    sandbox.exec("node-1", "truncate", "--size=16M", image)
    pool = sandbox.exec("node-1", "findmnt", "--noheadings", "--output=SOURCE", POOL_PATH).strip()
    volume = loop.attach(sandbox.machine("node-1").path(image))
    kubelets = sandbox.exec("node-1", "losetup", "--find", "--show", str(volume)).strip()
    return {device: attachment(device) for device in (pool, volume, kubelets)}


def freeze_a_volume(sandbox, name):
    """As an agent that dies during a snapshot leaves it."""
    image = f"{POOL_PATH}/{name}"
    sandbox.exec("node-1", "mkfs.ext4", "-q", "-b", "4096", image, "16M")
    volume = loop.attach(sandbox.machine("node-1").path(image))
    sandbox.exec("node-1", "mount", str(volume), "/mnt")
    sandbox.exec("node-1", "fsfreeze", "--freeze", "/mnt")
    return {volume: attachment(volume)}


def apply_snapshot(sandbox, **source):
    snapshot = {
        "apiVersion": "snapshot.storage.k8s.io/v1",
        "kind": "VolumeSnapshot",
        "metadata": {"name": "snapshot"},
        "spec": {"source": source},
    }
    sandbox.kubectl("apply", "--filename=-", stdin=json.dumps(snapshot))


def assert_detached(devices):
    assert [device for device, was in devices.items() if attachment(device) == was] == []


def assert_gone(plan):
    assert processes_of(plan.id) == []
    assert cgroups_of(plan) == []


def on_node(sandbox, *argv):
    return ["sandbox", "exec", "--dir", sandbox.directory.path, "node-1", "--", *argv]


def check_access(sandbox):
    directory = sandbox.directory.path
    assert "is in use" in moorage("sandbox", "up", "--dir", directory).stderr
    assert "https://127.0.0.1:" in sandbox.kubeconfig.read_text()
    assert run(directory / "bin/helm", "list", "--output=json").strip() == "[]"
    run_pod(sandbox, "first")
    assert sandbox.kubectl("exec", "-i", "first", "--", "cat", stdin="echo") == "echo"
    result = moorage(*on_node(sandbox, "sh", "-c", "cat; exit 7"), input="echo")
    assert (result.returncode, result.stdout) == (7, "echo")


def check_snapshot_rules(sandbox):
    with pytest.raises(CommandFailed, match="either a claim or a content"):
        apply_snapshot(sandbox)
    apply_snapshot(sandbox, persistentVolumeClaimName="a")
    for other in ({"persistentVolumeClaimName": "b"}, {"volumeSnapshotContentName": "a"}):
        with pytest.raises(CommandFailed, match="the source can't change"):
            apply_snapshot(sandbox, **other)


def check_pool(sandbox):
    sandbox.exec("node-1", "tee", f"{POOL_PATH}/origin", stdin="data")
    sandbox.exec("node-1", "cp", "--reflink=always", f"{POOL_PATH}/origin", f"{POOL_PATH}/clone")
    pool = os.statvfs(sandbox.machine("node-1").path(POOL_PATH))
    assert (pool.f_bavail - pool.f_blocks * 0.02) * pool.f_frsize > sandbox.plan.options.pool_size


def check_supervision(sandbox):
    kubelet = sandbox.nodes["node-1"].kubelet
    killed = kubelet.pid
    sandbox.exec("node-1", "sh", "-c", f"kill -KILL {killed}")
    wait_until("kubelet is started again", lambda: kubelet.pid not in (None, killed))
    kubelet.stop()
    assert kubelet.pid is None
    sandbox.control_plane.apiserver.restart()


def check_reboot(sandbox):
    sandbox.exec("node-1", "tee", f"{POOL_PATH}/kept", stdin="data")
    devices = stack_loops(sandbox, "raw-1") | freeze_a_volume(sandbox, "frozen-1")
    writer = on_node(sandbox, "sh", "-c", "echo writing; exec touch /mnt/file")
    with subprocess.Popen([*COMMAND, *writer], stdout=subprocess.PIPE) as stuck:
        stuck.stdout.readline()
        succeed("sandbox", "restart", "--dir", sandbox.directory.path, "node-1", "--reboot")
    assert_detached(devices)
    assert sandbox.exec("node-1", "cat", f"{POOL_PATH}/kept") == "data"
    run_pod(sandbox, "second")


def test_a_sandbox_works_and_after_a_crash_leaves_nothing(directory, tmp_path):
    """One story, because each sandbox costs seconds to start."""
    before = sysctls()
    succeed("sandbox", "up", "--dir", directory, *SMALL)
    sandbox = Sandbox(directory)
    check_access(sandbox)
    check_snapshot_rules(sandbox)
    check_pool(sandbox)
    check_supervision(sandbox)
    check_reboot(sandbox)

    devices = stack_loops(sandbox, "raw-2") | freeze_a_volume(sandbox, "frozen-2")
    for pid in processes_of(sandbox.plan.id):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until("the sandbox has crashed", lambda: not processes_of(sandbox.plan.id))
    with pytest.raises(Unavailable, match="node-1 is not running"):
        sandbox.exec("node-1", "true")
    (directory / "bin/mine").write_text("not the sandbox's")

    succeed("sandbox", "down", "--dir", directory)
    assert_gone(sandbox.plan)
    assert_detached(devices)
    assert sorted(directory.rglob("*")) == [directory / "bin", directory / "bin/mine"]
    assert str(tmp_path) not in Path("/proc/self/mountinfo").read_text()
    assert sysctls() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_an_interrupted_up_leaves_nothing(directory, tmp_path, number):
    with subprocess.Popen([*COMMAND, "sandbox", "up", "--dir", directory, *SMALL]) as up:
        wait_until("the node is starting", (directory / "state/logs/node-1/containerd.log").exists)
        plan = SandboxDirectory(directory).plan()
        up.send_signal(number)
    assert up.returncode != 0
    if number == signal.SIGKILL:
        succeed("sandbox", "down", "--dir", directory)
    assert_gone(plan)
    assert os.listdir(tmp_path) == []
