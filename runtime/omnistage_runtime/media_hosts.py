"""Matches URLs against `spec.gateway.mediaHosts`, for the native gateway and for the heads of cells."""

import re
from collections.abc import Iterable

from yarl import URL

HEADER = "X-Omnistage-Media-Host"
"""A gateway sends this header to a head once for each entry, so a change to the list restarts no cell."""

_HOST = re.compile(r"[-\w]+(\.[-\w]+)*|\[[0-9a-f:.]+\]", re.ASCII)


def allows(hosts: Iterable[str], url: URL) -> bool:
    """Return whether an http(s) URL matches one of the entries of `spec.gateway.mediaHosts`."""
    host = (url.raw_host or "").lower()
    if ":" in host:
        host = f"[{host}]"
    if not _HOST.fullmatch(host):
        return False
    names = [f"{host}:{url.port}"]
    if url.is_default_port():
        names.append(host)
    return any(_matches(entry, name) for entry in hosts for name in names)


def _matches(entry: str, name: str) -> bool:
    return name.endswith(entry[1:]) if entry.startswith("*.") else name == entry
