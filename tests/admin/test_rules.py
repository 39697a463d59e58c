"""The parts of the admin commands that need no cluster."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from moorage.admin import connection, host_checks
from moorage.host.filesystems import FILESYSTEMS
from moorage.util.errors import Invalid
from tests.support.admin import Admin


def write_kubeconfig(path, name, server="https://127.0.0.1:1", **cluster):
    path.parent.mkdir(exist_ok=True)
    context = {"cluster": name, "user": name, "namespace": f"of-{name}"}
    document = {
        "current-context": name,
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": name, "cluster": {"server": server, **cluster}}],
        "users": [{"name": name, "user": {"token": "none"}}],
    }
    path.write_text(json.dumps(document))
    return path


def test_kubeconfigs_are_merged_and_contexts_chosen_as_kubectl_does(tmp_path, monkeypatch):
    files = [write_kubeconfig(tmp_path / name, name) for name in ("staging", "production")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", *files])))

    def namespace(*flags):
        kube = connection.connect(*flags)
        asyncio.run(kube.close())
        return kube.namespace

    assert namespace(None, None) == "of-staging"
    assert namespace(None, "production") == "of-production"
    assert namespace(files[1], None) == "of-production"
    with pytest.raises(Invalid, match="Did you mean production"):
        namespace(None, "prodution")


def test_a_kubeconfigs_files_are_found_beside_it(tmp_path):
    first = write_kubeconfig(tmp_path / "a/config", "a")
    second = write_kubeconfig(tmp_path / "b/config", "b", **{"certificate-authority": "ca.crt"})

    merged = connection.merge([first, second])

    assert merged.clusters["b"].certificate_auth == str(tmp_path / "b/ca.crt")


def test_a_cluster_that_cant_be_reached_is_one_sentence(tmp_path):
    (tmp_path / "junk").write_text("- not a kubeconfig")
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unserved.getsockname()[1]}"
        admin = Admin(write_kubeconfig(tmp_path / "config", "down", server))
        assert "The API server didn't answer" in admin.fails("status")
    assert "is not a kubeconfig" in Admin(tmp_path / "junk").fails("status")
    assert "can't be read" in Admin(tmp_path / "absent").fails("status")


def test_a_directory_that_is_not_kubelets_is_found(tmp_path):
    assert any("kubeletDir" in one.fix for one in host_checks.examine(tmp_path, (), ()))


@pytest.mark.root  # only root may ask the kernel for a filesystem
def test_missing_filesystems_are_found_only_where_needed(tmp_path, monkeypatch):
    for name in ("nonesuch", "unwanted"):
        monkeypatch.setitem(FILESYSTEMS, name, replace(FILESYSTEMS["xfs"], name=name))

    found = host_checks.examine(tmp_path, {"file"}, {"xfs", "nonesuch"})

    (kernel,) = (one for one in found if one.topic == "kernel")
    assert "modprobe nonesuch" in kernel.fix


@pytest.mark.root
@pytest.mark.parametrize("propagation", ["private", "shared"])
def test_a_kubelet_directory_that_is_not_shared_is_found(tmp_path, propagation):
    (tmp_path / "pods").mkdir()
    code = (
        "import pathlib, sys; from moorage.admin.host_checks import examine; "
        "print(examine(pathlib.Path(sys.argv[1]), (), ()))"
    )
    unshare = ["unshare", "--mount", f"--propagation={propagation}"]

    said = subprocess.check_output([*unshare, sys.executable, "-c", code, tmp_path], text=True)

    assert ("mount --make-rshared" in said) == (propagation == "private")
