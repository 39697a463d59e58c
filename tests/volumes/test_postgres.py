"""PostgreSQL under pgbench, with data and WAL on two volumes. It runs longer in `make faults`."""

import os

import pytest

from moorage.util.quantity import GiB, MiB
from tests.support import disks, postgres
from tests.support.copying_driver import CopyingDriver
from tests.support.driver import file_pool
from tests.support.waiting import until

pytestmark = pytest.mark.root

ROUNDS = 20 if os.environ.get("MOORAGE_FAULTS") == "all" else 2


def node(home, name):
    (home / name).mkdir()
    pools = [file_pool(disks.make_filesystem(home / name / "disk", 24 * GiB), overcommit=2)]
    return CopyingDriver(home / name, pools).running()


def mount(volumes):
    """The data directory, with its link to the WAL wherever that is mounted this time."""
    data, wal = (volume.stage().publish() for volume in volumes)
    for path in (data.parent, wal.parent):
        disks.run("chmod", "o+x", path, *path.parents[:3])
    for path in (data, wal):
        path.chmod(0o755)
    return data / "pg", wal / "pg"


def transactions_in(volumes):
    data, wal = mount(volumes)
    (data / "postmaster.pid").unlink()  # its process is still alive, on the original
    (data / "pg_wal").unlink()
    (data / "pg_wal").symlink_to(wal)
    with postgres.running(data) as sockets:
        count = postgres.checked_transactions(sockets)
    for volume in volumes:
        volume.unpublish()
        volume.unstage()
        volume.delete()
    return count


@pytest.mark.timeout(1800)
def test_every_group_snapshot_and_a_clone_on_another_node_start_whole(home):
    with node(home, "near") as near, node(home, "far") as far:
        volumes = [near.create(400 * MiB, kind) for kind in ("xfs", "ext4")]
        data, wal = mount(volumes)
        disks.run("cp", "-a", postgres.make_template(home, scale=1), data)
        disks.run("mv", data / "pg_wal", wal)
        (data / "pg_wal").symlink_to(wal)

        with postgres.running(data) as sockets, postgres.under_load(sockets):

            def committed(at_least):
                count = int(postgres.query(sockets, "SELECT count(*) FROM pgbench_history"))
                return count >= at_least and count

            count, groups = 0, []
            for _ in range(ROUNDS):
                count = until(lambda wanted=count + 200: committed(wanted))
                postgres.query(sockets, "CHECKPOINT")  # which moves the data on, against the WAL
                groups.append((count, near.group_snapshot(volumes)))
            clones = far.copy_together(near, volumes[::-1])[::-1]  # an older WAL does the harm

        assert transactions_in(clones) >= count
        for count, group in groups:
            taken = {one.source_volume_id: one for one in group.snapshots}
            restored = [near.create(one.size, one.kind, source=taken[one.id]) for one in volumes]
            assert transactions_in(restored) >= count
