"""Issues each machine's certificates and kubeconfigs, in /etc/kubernetes."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jwt
import msgspec
import trustme

from moorage.sandbox import network
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.control_plane import CONTROLLER_ACCOUNT, NAMESPACE, TOKEN_ISSUER
from moorage.sandbox.machine import Machine
from moorage.sandbox.node import NODE_ACCOUNT

_API_HOSTS = (
    "127.0.0.1",
    network.CONTROL_PLANE_ADDRESS,
    network.API_SERVICE_ADDRESS,
    "kubernetes.default.svc",
)
_API_FROM_MACHINES = f"https://{network.CONTROL_PLANE_ADDRESS}:{network.API_PORT}"
_TOKEN_SECONDS = 365 * 24 * 3600


class KeyPair(NamedTuple):
    certificate: bytes
    key: bytes


class Credentials:
    def __init__(self, sandbox: Sandbox, host_port: int) -> None:
        self._sandbox = sandbox
        self._api_from_host = f"https://127.0.0.1:{host_port}"
        self._authority = trustme.CA(organization_name="moorage-sandbox")
        self._tokens = self._issue("tokens")

    def issue_for_kubernetes(self) -> None:
        issue, control_plane = self._issue, self._sandbox.control_plane.machine
        admin = issue("admin", "system:masters")
        self._write(self._sandbox.kubeconfig, self._api_from_host, _user(admin))
        # The controller manager is admin too, which spares it making an account per controller.
        self._install(control_plane, "admin", admin)
        self._install(control_plane, "apiserver", issue("apiserver", hosts=_API_HOSTS))
        self._install(control_plane, "scheduler", issue("system:kube-scheduler"))
        self._install(control_plane, "tokens", self._tokens)
        for name, node in self._sandbox.nodes.items():
            pair = issue(f"system:node:{name}", "system:nodes", (name, network.node_address(name)))
            self._install(node.machine, "kubelet", pair)

    def issue_for_moorage(self) -> None:
        """Install the daemons' tokens. An agent's names its node, as it would in a DaemonSet.

        One from the API server would end with its Node or with a pod on it, and nothing here would
        replace it. So these are signed with the cluster's key, and bound to a pod on no node.
        """
        self._install_token(self._sandbox.control_plane.machine, CONTROLLER_ACCOUNT, {})
        holder = self._reference("pod", "token-holder")
        for name, node in self._sandbox.nodes.items():
            bound_to = {"pod": holder, "node": {"name": name}}
            self._install_token(node.machine, NODE_ACCOUNT, bound_to, name)

    def _issue(self, user: str, group: str = "sandbox", hosts: Sequence[str] = ()) -> KeyPair:
        # Go refuses a certificate whose list of hosts is empty.
        issued = self._authority.issue_cert(
            *hosts or ["client.invalid"], common_name=user, organization_name=group
        )
        return KeyPair(issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes())

    def _install_token(
        self, machine: Machine, account: str, bound_to: Mapping[str, object], node: str = ""
    ) -> None:
        owner = self._reference("serviceaccount", account)
        claims = {
            "iss": TOKEN_ISSUER,
            "aud": [TOKEN_ISSUER],
            "sub": f"system:serviceaccount:{NAMESPACE}:{account}",
            "exp": int(time.time()) + _TOKEN_SECONDS,
            "kubernetes.io": {"namespace": NAMESPACE, "serviceaccount": owner, **bound_to},
        }
        user = {"token": jwt.encode(claims, self._tokens.key, "ES256")}
        self._write(self._sandbox.account_kubeconfig(account, node), self._api_from_host, user)
        self._write(machine.disk / f"etc/kubernetes/{account}.conf", _API_FROM_MACHINES, user)

    def _reference(self, kind: str, name: str) -> dict[str, str]:
        found = self._sandbox.kubectl.get(kind, name, "--namespace", NAMESPACE)
        return {"name": name, "uid": found["metadata"]["uid"]}

    def _install(self, machine: Machine, name: str, pair: KeyPair) -> None:
        machine.write("/etc/kubernetes/ca.crt", self._authority.cert_pem.bytes().decode())
        machine.write(f"/etc/kubernetes/{name}.crt", pair.certificate.decode())
        machine.write(f"/etc/kubernetes/{name}.key", pair.key.decode())
        self._write(machine.disk / f"etc/kubernetes/{name}.conf", _API_FROM_MACHINES, _user(pair))

    def _write(self, path: Path, server: str, user: Mapping[str, str | bytes]) -> None:
        """Write a kubeconfig that only root can read. msgspec encodes bytes as base64."""
        cluster = {"server": server, "certificate-authority-data": self._authority.cert_pem.bytes()}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
        }
        path.touch(0o600)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(config)))


def _user(pair: KeyPair) -> dict[str, bytes]:
    return {"client-certificate-data": pair.certificate, "client-key-data": pair.key}
