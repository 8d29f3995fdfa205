"""Matches URLs against `spec.gateway.mediaHosts`, for the native gateway and for the heads of cells."""

import re
from collections.abc import Iterable

from yarl import URL

HEADER = "X-Omnistage-Media-Host"
"""A gateway sends it to a head, once for each entry. So a change to the list restarts no cell."""

_HOST = re.compile(r"[-\w]+(\.[-\w]+)*|\[[0-9a-f:.]+\]", re.ASCII)


def allows(hosts: Iterable[str], url: URL) -> bool:
    """Whether an http(s) URL is on one of `spec.gateway.mediaHosts`."""
    host = (url.raw_host or "").lower()
    host = f"[{host}]" if ":" in host else host
    names = [f"{host}:{url.port}", *([host] if url.is_default_port() else [])]
    return bool(_HOST.fullmatch(host)) and any(
        name.endswith(entry[1:]) if entry.startswith("*.") else name == entry
        for entry in hosts
        for name in names
    )
