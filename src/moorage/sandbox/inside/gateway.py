"""Forwards connections from the host's loopback to the API server: `python -m ... PORT`.

Its stdin is a listening socket. That was made in the host's network namespace and stays there,
while the connections made here start in the control plane's.
"""

import contextlib
import socket
import sys
import threading


def main(port: int) -> None:
    listener = socket.socket(fileno=sys.stdin.fileno())
    while True:
        client, _ = listener.accept()
        threading.Thread(target=_forward, args=(client, port), daemon=True).start()


def _forward(client: socket.socket, port: int) -> None:
    with (
        client,
        contextlib.suppress(OSError),
        socket.create_connection(("127.0.0.1", port)) as server,
    ):
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=_copy, args=(server, client), daemon=True)
        replies.start()
        _copy(client, server)
        replies.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    main(int(sys.argv[1]))
