"""The paths and messages that the host and a machine's supervisor share."""

from msgspec import Struct

SOCKET = "/run/init.sock"  # each connection carries one request
MAX_BYTES = 65536

KUBERNETES = "/opt/kubernetes"
IMAGES = "/var/lib/images"
LOGS = "/var/log/sandbox"
ENVIRONMENT = {
    "PATH": f"/usr/sbin:/usr/bin:{KUBERNETES}/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
}


class StartComponent(Struct, tag=True):
    name: str
    argv: list[str]
    environment: dict[str, str]
    takes_listener: bool


class StopComponent(Struct, tag=True):
    name: str


class GetStatus(Struct, tag=True):
    name: str


Request = StartComponent | StopComponent | GetStatus


class ComponentStatus(Struct):
    pid: int | None = None
    exits: int = 0
