"""A TLS server that says who called it, a proxy in front of it, and kubeconfigs for both."""

import asyncio
import base64
import contextlib
import json
import select
import socket
import socketserver
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from moorage.admin.connection import connect

PLUGIN_VERSION = "client.authentication.k8s.io/{}"
_PLUGIN = """
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
with open(sys.argv[1], "a") as runs:
    print(json.dumps(info), file=runs)
status = json.loads(os.environ["STATUS"])
if info["spec"]["interactive"]:
    print("Password:", file=sys.stderr, flush=True)
    status = {"token": input()}
print(json.dumps({"apiVersion": info["apiVersion"], "kind": "ExecCredential", "status": status}))
"""


class _Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        subject = dict(one for (one,) in (self.connection.getpeercert() or {}).get("subject", ()))
        seen = {name.lower(): ",".join(self.headers.get_all(name)) for name in self.headers}
        seen |= {"path": self.path, "certificate": subject.get("commonName")}
        seen |= {"metadata": {"resourceVersion": "1"}}  # so that it is an empty list too
        self.server.requests.append(seen)
        body = json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Tunnel(socketserver.BaseRequestHandler):
    """Speaks HTTP's CONNECT and SOCKS5, and leads to the one server whatever is asked for."""

    def handle(self):
        asked = self.request.recv(4096)
        if asked.startswith(b"CONNECT"):
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            self.request.sendall(b"\5\0")
            asked = self.request.recv(4096)
            self.request.sendall(b"\5\0\0\1" + bytes(6))
        self.server.asked.append(asked)
        with socket.create_connection(self.server.target) as far, contextlib.suppress(OSError):
            other = {self.request: far, far: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@contextlib.contextmanager
def _serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def echo_server(certificate, clients=None):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(tls)
    if clients:
        tls.verify_mode = ssl.CERT_OPTIONAL
        clients.configure_trust(tls)
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Echo)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.socket.listen(32)  # a command lists every kind at once
    server.requests, server.url = [], f"https://127.0.0.1:{server.server_port}"
    return _serving(server)


def proxy_to(server):
    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Tunnel)
    proxy.daemon_threads, proxy.asked, proxy.target = True, [], server.server_address
    return _serving(proxy)


def encoded(pem):
    return base64.b64encode(pem.bytes()).decode()


def write_config(path, cluster, user):
    document = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
    }
    path.write_text(json.dumps(document))
    return path


def plugin(directory, version, status, **settings):
    """A user whose exec plugin gives this status, and notes in `runs` what it was told."""
    settings = {"interactiveMode": "Never", **settings}
    settings |= {"apiVersion": PLUGIN_VERSION.format(version), "command": sys.executable}
    settings |= {"args": ["-Sc", _PLUGIN, str(directory / "runs")]}
    return {"exec": settings | {"env": [{"name": "STATUS", "value": json.dumps(status)}]}}


def plugin_runs(directory):
    return list(map(json.loads, (directory / "runs").read_text().splitlines()))


def call(kubeconfig, times=1):
    """What the server saw of the last request."""

    async def main():
        kube = connect(kubeconfig, None)
        try:
            return [json.loads(await kube.read("/api")) for _ in range(times)][-1]
        finally:
            await kube.close()

    return asyncio.run(main())
