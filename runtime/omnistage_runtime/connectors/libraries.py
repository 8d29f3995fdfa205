"""The connectors that need their makers' libraries, which are imported only if an edge names them."""

import functools
import importlib
import json
import threading
from typing import NamedTuple

from omnistage_api import wiring
from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import network_interfaces, staging
from omnistage_runtime.errors import StartError


class _Row(NamedTuple):
    module: str
    packages: str


TABLE = {
    native_connectors.MOONCAKE: _Row(
        "omnistage_runtime.connectors.mooncake",
        "mooncake-transfer-engine (or mooncake-transfer-engine-non-cuda) and the system's libibverbs1",
    ),
    native_connectors.NIXL: _Row("omnistage_runtime.connectors.nixl", "nixl"),
}

_starting = threading.Lock()


def check(connector: wiring.EdgeConnector) -> None:
    row = TABLE[str(connector.name)]
    try:
        importlib.import_module(row.module)
    except ImportError as error:
        raise StartError(
            f"{connector.name} cannot load its library ({error}). "
            f"Install {row.packages} in the stage's image, or use {native_connectors.TCP}."
        ) from error
    # Either library would go on without it, over TCP or not at all, and say so only in its own log.
    if connector.settings.get("protocol") == "rdma" and not network_interfaces.has_rdma():
        raise StartError(
            f"{connector.name} is set to RDMA, but /dev/infiniband has no device. "
            "Set spec.rdmaResource, or `protocol: tcp` in the connector's extra."
        )


def prepare(
    connector: wiring.EdgeConnector, host: str
) -> tuple[staging.TransferLibrary, staging.StagingArea]:
    """What a new link from this process's address `host` needs. It blocks."""
    with _starting:
        library = _start(str(connector.name), host, json.dumps(connector.settings, sort_keys=True))
        return library, library.area()


@functools.cache
def _start(name: str, host: str, settings: str) -> staging.TransferLibrary:
    library: staging.TransferLibrary = importlib.import_module(TABLE[name].module).Library(
        host, json.loads(settings)
    )
    return library
