"""Loads and starts the transfer libraries. A library is imported only if an edge names its connector."""

import functools
import importlib
import json
import threading
from typing import NamedTuple

from omnistage_api import wiring
from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import network_interfaces, staging
from omnistage_runtime.errors import StartError


class _LibraryInfo(NamedTuple):
    module: str
    class_name: str
    packages: str
    """What to install, for an error message."""


TABLE = {
    native_connectors.MOONCAKE: _LibraryInfo(
        "omnistage_runtime.connectors.mooncake",
        "MooncakeLibrary",
        "mooncake-transfer-engine (or mooncake-transfer-engine-non-cuda) and the system's libibverbs1",
    ),
    native_connectors.NIXL: _LibraryInfo("omnistage_runtime.connectors.nixl", "NixlLibrary", "nixl"),
}

_start_lock = threading.Lock()


def check(connector: wiring.EdgeConnector) -> None:
    """Raise StartError if the connector's library cannot be imported, or if it needs RDMA and has none."""
    info = TABLE[str(connector.name)]
    try:
        importlib.import_module(info.module)
    except ImportError as error:
        raise StartError(
            f"{connector.name} cannot load its library ({error}). "
            f"Install {info.packages} in the stage's image, or use {native_connectors.TCP}."
        ) from error
    # Without a device, either library would use TCP or not work at all, and say so only in its own log.
    if connector.settings.get("protocol") == "rdma" and not network_interfaces.has_rdma():
        raise StartError(
            f"{connector.name} is set to RDMA, but /dev/infiniband has no device. "
            "Set spec.rdmaResource, or `protocol: tcp` in the connector's extra."
        )


def prepare(
    connector: wiring.EdgeConnector, host: str
) -> tuple[staging.TransferLibrary, staging.StagingArea]:
    """Return the connector's library, and a staging area for one connection.

    The first call starts the library on `host`, which is this process's address. This function blocks.
    """
    with _start_lock:
        library = _start(str(connector.name), host, json.dumps(connector.settings, sort_keys=True))
        return library, library.area()


@functools.cache
def _start(name: str, host: str, settings: str) -> staging.TransferLibrary:
    info = TABLE[name]
    library_class = getattr(importlib.import_module(info.module), info.class_name)
    library: staging.TransferLibrary = library_class(host, json.loads(settings))
    return library
