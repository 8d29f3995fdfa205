"""Separates the headers of a message from those of one connection (RFC 9110, 7.6.1)."""

from multidict import CIMultiDict, CIMultiDictProxy

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "expect",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "sec-websocket-extensions",
        "sec-websocket-key",
        "sec-websocket-protocol",
        "sec-websocket-version",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


def items(headers: CIMultiDictProxy[str], name: str) -> list[str]:
    """The parts of a header that is a list."""
    return [part.strip() for value in headers.getall(name, ()) for part in value.split(",")]


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    dropped = _HOP_BY_HOP.union(name.lower() for name in items(headers, "Connection"))
    return CIMultiDict([(name, value) for name, value in headers.items() if name.lower() not in dropped])
