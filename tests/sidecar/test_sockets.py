"""A sidecar that isn't root, as in the image, says which socket it may not use."""

import os
import socket
import subprocess
import sys

import pytest

from moorage.sidecar import sockets

WITHOUT_ROOT = ["unshare", "--user"] if os.geteuid() == 0 else []
SIDECAR = [*WITHOUT_ROOT, sys.executable, "-m", "moorage", "sidecar"]


@pytest.fixture
def driver_socket(tmp_path_factory):
    path = tmp_path_factory.mktemp("csi") / "csi.sock"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        yield path


@pytest.mark.parametrize("closed", ["socket", "directory"])
def test_the_drivers_socket(driver_socket, closed):
    (driver_socket if closed == "socket" else driver_socket.parent).chmod(0o400)
    command = [*SIDECAR, f"--csi-address={driver_socket}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sidecar:
        said = sidecar.stderr.readline()
        sidecar.kill()
    driver_socket.parent.chmod(0o700)
    assert f"may not open the driver's socket {driver_socket}" in said
    assert "runAsUser: 0" in said


def test_a_socket_that_is_open_or_not_there_yet_is_no_refusal(driver_socket):
    assert sockets.refusal(driver_socket) is None
    assert sockets.refusal(driver_socket.with_name("later.sock")) is None


def test_the_registration_socket(driver_socket, tmp_path):
    tmp_path.chmod(0o500)
    flags = (f"--{flag}={driver_socket}" for flag in ("csi-address", "kubelet-registration-path"))
    command = [*SIDECAR, *flags, f"--plugin-registration-path={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert f"may not make its socket in {tmp_path}" in done.stderr
    assert "runAsUser: 0" in done.stderr
