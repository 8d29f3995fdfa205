"""A gateway's listening sockets, which have the same TCP options in a pod and under `omnistage run`.

Accepted connections inherit the options. The time-out is the kernel's, because only it can tell a client
that reads nothing from one that reads slowly: the socket buffers hide that from the process.
"""

import socket

UNRESPONSIVE_CLIENT_SECONDS = 120
"""A connection is dropped when its client has read none of the pending output, or been gone, for so long."""


def listen(port: int, host: str = "") -> socket.socket:
    """Return a socket that listens on the IPv4 address `host`, or else on every address of both families."""
    dual_stack = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack else socket.AF_INET
    listener = socket.create_server((host, port), family=family, dualstack_ipv6=dual_stack)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    options = {
        # The kernel would otherwise queue megabytes for each slow client, and charge them to the pod.
        "TCP_NOTSENT_LOWAT": 128 << 10,
        "TCP_KEEPIDLE": 60,
        "TCP_KEEPINTVL": 30,
        "TCP_USER_TIMEOUT": UNRESPONSIVE_CLIENT_SECONDS * 1000,
    }
    for name, value in options.items():
        # Only Linux has them all.
        if hasattr(socket, name):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return listener
