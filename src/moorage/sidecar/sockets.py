"""Says why a sidecar that isn't root can't use a socket. gRPC only reports it as unavailable."""

import os
import socket
from pathlib import Path

from moorage.util.errors import WrongState

_AS_ROOT = "set `securityContext: {runAsUser: 0}` on the sidecar's container"


def refusal(driver_socket: Path) -> str | None:
    """The cause and the fix, if this process is not allowed to connect to the driver."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        try:
            probe.connect(str(driver_socket))
        except PermissionError:
            return (
                f"The sidecar runs as uid {os.geteuid()}, and may not open the driver's socket "
                f"{driver_socket}. Run it as the driver's user: for root, {_AS_ROOT}. "
                "Under SELinux, it needs `privileged: true` too if the driver has that."
            )
        except OSError:
            pass  # the driver has not started yet
    return None


def check_registry(registry: Path) -> None:
    """Refuse a directory in which the registration socket can't be made."""
    nearest = next(filter(os.path.exists, (registry, *registry.parents)))
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise WrongState(
            f"The sidecar runs as uid {os.geteuid()}, and may not make its socket in {registry}. "
            f"Mount kubelet's plugins_registry there, writable, and {_AS_ROOT}."
        )
