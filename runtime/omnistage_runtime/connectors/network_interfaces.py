"""Restricts a transfer library to the network interface of the stage's own address, with no route lookup."""

import contextlib
import fcntl
import ipaddress
import os
import socket
from collections.abc import Iterator
from pathlib import Path

_SIOCGIFADDR = 0x8915


def interface_of(host: str) -> str:
    """Return the name of the interface that has this address."""
    address = ipaddress.ip_address(host.partition("%")[0])
    if address.is_loopback:
        return "lo"
    interfaces = _ipv4_interfaces() if address.version == 4 else _ipv6_interfaces()
    for name, packed in interfaces:
        if packed == address.packed:
            return name
    raise OSError(f"{host} is not the primary address of any network interface")


def has_rdma() -> bool:
    return any(Path("/dev/infiniband").glob("uverbs*"))


@contextlib.contextmanager
def binding_new_listeners(interface: str) -> Iterator[None]:
    """Restrict to `interface` each socket that begins to listen on all addresses during the block."""
    before = {listener.getsockname() for listener in _wildcard_listeners()}
    yield
    for listener in _wildcard_listeners():
        if listener.getsockname() not in before:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())


def _wildcard_listeners() -> Iterator[socket.socket]:
    """Yield this process's sockets that listen on all addresses."""
    for entry in list(Path("/proc/self/fd").iterdir()):
        try:
            if not entry.is_socket():
                continue
            candidate = socket.socket(fileno=int(entry.name))
        except OSError:
            continue  # It was closed meanwhile.
        try:
            if _is_wildcard_listener(candidate):
                yield candidate
        finally:
            candidate.detach()


def _is_wildcard_listener(candidate: socket.socket) -> bool:
    with contextlib.suppress(OSError):
        is_listening = candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        if is_listening and candidate.family != socket.AF_UNIX:
            return candidate.getsockname()[0] in ("0.0.0.0", "::")
    return False


def _ipv4_interfaces() -> Iterator[tuple[str, bytes]]:
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            try:
                request = fcntl.ioctl(probe, _SIOCGIFADDR, os.fsencode(name).ljust(40, b"\0"))
            except OSError:
                continue  # It has no IPv4 address.
            yield name, request[20:24]


def _ipv6_interfaces() -> Iterator[tuple[str, bytes]]:
    for line in Path("/proc/net/if_inet6").read_text().splitlines():
        address, *_, name = line.split()
        yield name, bytes.fromhex(address)
