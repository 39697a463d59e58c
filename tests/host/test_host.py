from pathlib import Path

import pytest

from moorage.host import commands, mkfs, mount_options
from moorage.host.mount_table import MountTable
from tests.support.waiting import until


def test_a_command_past_its_deadline_is_killed_with_its_children(tmp_path):
    pids = tmp_path / "pids"
    with pytest.raises(commands.CommandFailed, match="was killed after 1 s"):
        commands.run("sh", "-c", 'sleep 300 & echo $$ $! > "$0"; wait', pids, timeout=1)
    shell, child = (Path("/proc", pid, "stat") for pid in pids.read_text().split())
    assert not shell.exists()
    until(lambda: not child.exists() or " Z " in child.read_text())


def test_a_failed_command_says_what_it_said():
    with pytest.raises(commands.CommandFailed, match="exited with 3: no good"):
        commands.run("sh", "-c", "echo no good >&2; exit 3")
    with pytest.raises(commands.CommandFailed, match="no-such-tool is not installed"):
        commands.run("no-such-tool")


def test_new_tools_are_told_to_leave_out_features_newer_than_the_oldest_kernel():
    newest = " ".join(mkfs.arguments("xfs", (6, 17), zeroed=True))
    assert all(f"{name}=0" in newest for name in ("nrext64", "exchange", "parent", "metadir"))
    assert "^block-group-tree" in mkfs.arguments("btrfs", (6, 19), zeroed=True)


def test_old_tools_get_no_option_that_they_lack():
    assert "nrext64=0" not in mkfs.arguments("xfs", (5, 13), zeroed=True)
    assert "prezeroed" not in " ".join(mkfs.arguments("ext4", (1, 46), zeroed=True))


def test_later_mount_options_win_and_quoted_commas_are_kept():
    options = mount_options.parse(["ro,noatime", 'context="u:r:t:s0:c1,c2"', "rw,relatime", "x-a"])
    assert options == mount_options.MountOptions(0, ("context=u:r:t:s0:c1,c2",))


def test_the_topmost_mount_is_found_under_an_escaped_path():
    table = MountTable(
        "1 1 8:0 / / rw shared:1 - ext4 /dev/sda rw\n"
        "3 2 7:1 / /a\\040b ro - xfs /dev/loop1 ro\n"
        "2 1 7:0 / /a\\040b rw - xfs /dev/loop0 rw\n"
    )
    assert table.at(Path("/a b")).source == "/dev/loop1"
    assert table.place(Path("/a b/c")) == ("7:1", "/c")
