import argparse
import os
import shutil
import tempfile

from moorage.sandbox.plan import Options
from moorage.util.quantity import GiB, MiB
from tests.soak.soak import Soak
from tests.soak.tenant import SIZES
from tests.support.cluster import add_small_class
from tests.support.sandboxes import throwaway_sandbox

# Longer than the leader's lease, so that some faults hand it over.
_MAX_FAULT_SECONDS = 20


def main():
    flags = argparse.ArgumentParser("python -m tests.soak")
    flags.add_argument("--minutes", type=float, default=30)
    flags.add_argument("--seed", type=int, default=1)
    flags.add_argument(
        "--without-fsync",
        action="store_true",
        help="plant a fault: the pods acknowledge what they haven't synced, so the run must fail",
    )
    options = flags.parse_args()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    with throwaway_sandbox(Options(nodes=3, pool_size=4 * GiB)) as sandbox:
        add_small_class(sandbox)
        syncs = not options.without_fsync
        soak = Soak(sandbox, options.seed, SIZES, _MAX_FAULT_SECONDS, syncs=syncs)
        try:
            soak.run(60 * options.minutes)
            soak.check()
            soak.finish()
            for log in sandbox.directory.logs.glob("*/*"):
                ours = log.stem.endswith(("agent", "controller"))
                assert not ours or "Traceback" not in log.read_text(), log
        except Exception:
            kept = tempfile.mkdtemp(prefix="moorage-soak-")
            shutil.copytree(sandbox.directory.logs, kept, dirs_exist_ok=True)
            with open(f"{kept}/objects.yaml", "w") as file:
                file.write(sandbox.kubectl("get", "pods,pvc,pv,nodestorage,events", "-Aoyaml"))
            print(f"The logs and the objects are in {kept}.")
            raise
    print(f"Passed. Changes: {dict(soak.done)}\nFailures: {dict(soak.chaos.done)}")
    print("The spared agent's MiB:", *(f"{size / MiB:.1f}" for size in soak.memory))


main()
