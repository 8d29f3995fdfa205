"""Forwards a port on the host's loopback to an address in the private network, which has no other way in.

It copies bytes as they arrive, and passes on the end of each direction. So both sides see streams and
disconnects as they would with no relay.
"""

import contextlib
import ctypes
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

Address = tuple[str, int]

# A Service is reachable only a moment after its pods are ready, once kube-proxy has caught up.
_CONNECT_SECONDS = 5
_CLONE_NEWNET = 0x40000000

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def relay(namespace: Path, target: Address) -> Iterator[int]:
    """Yield the local port. Connections that are open at the end last until either side closes them."""
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        acceptor = threading.Thread(target=_accept, args=(listener, namespace, target), daemon=True)
        acceptor.start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()


def _accept(listener: socket.socket, namespace: Path, target: Address) -> None:
    while True:
        try:
            client, _ = listener.accept()
        except OSError:
            return
        threading.Thread(target=_serve, args=(client, namespace, target), daemon=True).start()


def _serve(client: socket.socket, namespace: Path, target: Address) -> None:
    with client:
        try:
            _move_thread_to(namespace)
            server = _connect(target)
        except OSError as error:
            logger.warning("Could not relay a connection to %s:%d: %s", *target, error)
            return
        with server:
            _copy_both_ways(client, server)


def _move_thread_to(namespace: Path) -> None:
    with namespace.open("rb") as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(namespace))


def _connect(target: Address) -> socket.socket:
    deadline = time.monotonic() + _CONNECT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return socket.create_connection(target, timeout=1)
        time.sleep(0.1)
    return socket.create_connection(target, timeout=1)


def _copy_both_ways(client: socket.socket, server: socket.socket) -> None:
    for side in (client, server):
        side.settimeout(None)
        side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    upstream = threading.Thread(target=_copy, args=(client, server), daemon=True)
    upstream.start()
    _copy(server, client)
    upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    ending = socket.SHUT_WR
    try:
        while data := source.recv(1 << 16):
            sink.sendall(data)
    except OSError:
        ending = socket.SHUT_RDWR  # Also wakes the opposite copy, which is reading from the sink.
    with contextlib.suppress(OSError):
        sink.shutdown(ending)
