import pytest

from moorage.host import commands
from moorage.util.quantity import MiB
from tests.support import disks
from tests.support.waiting import until


def test_commands_do_not_pile_up_behind_one_that_cannot_be_killed(home):
    frozen = disks.make_filesystem(home / "disk", 16 * MiB, "ext4")

    def runs():
        try:
            return commands.run("echo", "ran", lane="that disk")
        except commands.CommandFailed as error:
            assert "is stuck, as process" in str(error)  # noqa: PT017
            return False

    disks.freeze(frozen)
    try:
        with pytest.raises(commands.CommandFailed, match="was killed"):
            commands.run("mkdir", frozen / "new", timeout=1, lane="that disk")
        assert not runs()
        assert commands.run("echo", "ran", lane="another disk")
    finally:
        disks.run("fsfreeze", "--unfreeze", frozen)
    until(runs)
