"""Separates the headers that a proxy forwards from hop-by-hop headers (RFC 9110, section 7.6.1)."""

import re
from collections.abc import Iterable

from omnistage_runtime.errors import RequestError

RawHeaders = list[tuple[bytes, bytes]]

# The server's parser accepts these characters, although HTTP forbids them in a header.
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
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


def check(raw: Iterable[tuple[bytes, bytes]]) -> None:
    """Raise RequestError if a request has a header that cannot be forwarded."""
    for name, value in raw:
        if _CONTROL.search(value):
            raise RequestError(f"The header {name.decode()!r} has a control character in its value.")


def end_to_end(raw: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """Return the headers that a proxy forwards, with their names in lower case."""
    headers = [(name.lower(), value) for name, value in raw]
    listed = b",".join(value for name, value in headers if name == b"connection")
    dropped = _HOP_BY_HOP.union(name.strip() for name in listed.lower().split(b","))
    return [(name, value) for name, value in headers if name not in dropped]
