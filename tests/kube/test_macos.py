"""The admin's commands, with only what Python has on macOS."""

import os
import subprocess
import sys
from pathlib import Path


def test_the_admins_commands_need_nothing_of_linux(config, server):
    succeeding = ["--help", "status", "volumes", "snapshots", "orphans", "recover --dry-run"]
    succeeding += ["forget-node gone --dry-run"]
    failing = ["explain data", "doctor", "forget-pool gone/default"]  # the cluster is empty
    script = Path(__file__).with_name("as_on_macos.py")
    result = subprocess.run(
        [sys.executable, "-P", script, *succeeding, *failing],
        env=os.environ | {"KUBECONFIG": str(config())},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert all(f"{line} ended with " in result.stdout for line in failing)
    assert all(f"{line} ended with 0" in result.stdout for line in succeeding), result.stdout
    assert server.requests
