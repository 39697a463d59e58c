"""The network: a bridge in the control plane's namespace, with no route to the host or beyond."""

from moorage.host.commands import run
from moorage.sandbox.machine import Machine

API_PORT = 443
BRIDGE = "bridge0"
CONTROL_PLANE_ADDRESS = "10.77.0.1"
SERVICE_RANGE = "10.96.0.0/24"
# The control plane holds the `kubernetes` Service's address itself, so pods need no kube-proxy.
API_SERVICE_ADDRESS = "10.96.0.1"


def node_address(node: str) -> str:
    return f"10.77.0.{10 + _number(node)}"


def pod_range(node: str) -> str:
    return f"10.244.{_number(node)}.0/24"


def make_bridge(control_plane: Machine) -> None:
    _ip(
        control_plane,
        "link set lo up",
        # A fixed address, or it would change with the ports and leave the nodes' ARP caches wrong.
        f"link add {BRIDGE} address 02:77:00:00:00:01 up type bridge",
        f"address add {CONTROL_PLANE_ADDRESS}/24 dev {BRIDGE}",
        f"address add {API_SERVICE_ADDRESS}/32 dev {BRIDGE}",
    )
    control_plane.run("tee", "/proc/sys/net/ipv4/ip_forward", stdin="1")


def port(node: Machine) -> str:
    """The node's bridge port. It is new each boot, as the kernel may still hold the last."""
    return f"port{node.pid}"


def connect(node: Machine, control_plane: Machine) -> None:
    address, pid = node_address(node.name), node.pid
    hardware_address = f"02:77:00:00:01:{_number(node.name):02x}"
    add_veth = control_plane.command(
        *("ip", "link", "add", port(node), "master", BRIDGE, "up", "type", "veth"),
        *("peer", "name", "eth0", "address", hardware_address, "netns", "/proc/self/fd/0"),
    )
    # One machine can't name another's namespace, so the node's is passed as stdin.
    run("sh", "-c", 'exec "$@" < "$0"', f"/proc/{pid}/ns/net", *add_veth)
    _ip(control_plane, f"route replace {pod_range(node.name)} via {address}")
    _ip(
        node,
        "link set lo up",
        "link set eth0 up",
        f"address add {address}/24 dev eth0",
        f"route add default via {CONTROL_PLANE_ADDRESS}",
    )


def disconnect(node: Machine, control_plane: Machine) -> None:
    _ip(control_plane, f"link set {port(node)} down")


def _ip(machine: Machine, *lines: str) -> None:
    machine.run("ip", "-batch", "-", stdin="".join(f"{line}\n" for line in lines))


def _number(node: str) -> int:
    return int(node.rpartition("-")[2])
