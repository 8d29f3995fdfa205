"""Creates a gateway's listening sockets, with the same TCP options in a pod and under `omnistage run`.

Accepted connections inherit the options. The kernel enforces the time-out for a client that reads nothing,
because the socket buffers hide from the process whether a client reads slowly or not at all.
"""

import socket
from collections.abc import Mapping

UNRESPONSIVE_CLIENT_SECONDS = 120
"""A connection is dropped after its client has read no pending output, or been unreachable, for this long."""


def listen(port: int, host: str = "") -> socket.socket:
    """Return a socket that listens on the IPv4 address `host`, or else on every address of both families."""
    dual_stack = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack else socket.AF_INET
    listener = socket.create_server((host, port), family=family, dualstack_ipv6=dual_stack)
    options = {
        # The kernel would otherwise queue megabytes for each slow client, and charge them to the pod.
        "TCP_NOTSENT_LOWAT": 128 << 10,
        "TCP_KEEPIDLE": 60,
        "TCP_KEEPINTVL": 30,
        "TCP_USER_TIMEOUT": UNRESPONSIVE_CLIENT_SECONDS * 1000,
    }
    enable_keepalive(listener, options)
    return listener


def enable_keepalive(tcp_socket: socket.socket, options: Mapping[str, int]) -> None:
    """Turn TCP keep-alive on, and set those of these TCP options that the system has. Only Linux has all."""
    tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in options.items():
        if hasattr(socket, name):
            tcp_socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
