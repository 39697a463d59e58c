"""Finding the node's files from inside a container."""

import pytest

from moorage.host import host_root
from moorage.host.mount_table import MountTable


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("/not/made/yet", "not/made/yet"),
        ("/relative/pool", "var/mnt/pool"),
        ("/var/absolute/pool", "var/mnt/pool"),
        ("/var/above/pool", "pool"),
    ],
)
def test_symlinks_are_followed_within_the_root(tmp_path, path, found):
    (tmp_path / "var").mkdir()
    links = {"relative": "./var/mnt", "var/absolute": "/relative/", "var/above": "../../.."}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)

    assert host_root.resolve(tmp_path, path) == tmp_path / found


def test_a_symlink_to_itself_is_an_error(tmp_path):
    (tmp_path / "loop").symlink_to("/loop")
    with pytest.raises(OSError, match="Too many levels"):
        host_root.resolve(tmp_path, "/loop/pool")


def test_the_images_filesystem_is_found_through_the_containers_own_overlay(tmp_path):
    table = MountTable(
        "1 1 0:50 / / ro - overlay overlay rw,lowerdir=1,upperdir=/my\\040images/2,workdir=w\n"
        f"2 1 8:1 / {tmp_path} rw - ext4 /dev/sda1 rw\n"
        f"3 2 8:2 / {tmp_path}/my\\040images rw - xfs /dev/sda2 rw\n"
        f"4 2 8:3 / {tmp_path}/kubelet rw - xfs /dev/sda3 rw\n"
        f"5 2 8:4 / {tmp_path}/pool rw - xfs /dev/sda4 rw\n"
    )
    found = host_root.system_filesystems(table, tmp_path, tmp_path / "kubelet")
    assert found == {"8:1", "8:2", "8:3"}
