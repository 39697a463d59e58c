"""The agents' TLS, on Pythons other than the image's."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

from moorage.transfer.tls import TlsIdentity


def test_agents_shake_hands_on_a_python_with_no_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    server, client = TlsIdentity(), TlsIdentity()
    near, far = socket.socketpair()
    with ThreadPoolExecutor() as threads:
        accepting = threads.submit(server.secure, far, client.certificate, as_server=True)
        with client.secure(near, server.certificate, as_server=False) as sender:
            sender.sendall(b"piece")
            with accepting.result() as receiver:
                assert receiver.recv(5) == b"piece"
