"""Separates the headers of a message from those of one connection (RFC 9110, 7.6.1)."""

from collections.abc import Iterable

RawHeaders = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"expect",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"sec-websocket-extensions",
        b"sec-websocket-key",
        b"sec-websocket-protocol",
        b"sec-websocket-version",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)


def end_to_end(raw: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """Return the headers that a proxy passes on, with their names in lower case."""
    headers = [(name.lower(), value) for name, value in raw]
    listed = b",".join(value for name, value in headers if name == b"connection")
    dropped = _HOP_BY_HOP.union(name.strip() for name in listed.lower().split(b","))
    return [(name, value) for name, value in headers if name not in dropped]
