"""The transfer library of `MooncakeTransferEngineConnector`."""

import os
import threading

from mooncake import engine

from omnistage_api import Json
from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import network_interfaces, staging


class MooncakeLibrary(staging.TransferLibrary):
    """Reads a peer's memory with Mooncake's transfer engine, peer to peer, with no metadata server."""

    connector = native_connectors.MOONCAKE

    def __init__(self, host: str, settings: Json) -> None:
        super().__init__()
        protocol = settings.get("protocol", "tcp")
        _configure(host, protocol)
        name = f"[{host}]" if ":" in host else host
        self._engine = engine.TransferEngine()
        # The transfer engine listens on every address, even though it is given only one.
        with network_interfaces.binding_new_listeners(network_interfaces.interface_of(host)):
            status = self._engine.initialize(name, "P2PHANDSHAKE", protocol, settings.get("device_name", ""))
        _check(status, "start")
        self._metadata = f"{name}:{self._engine.get_rpc_port()}".encode()

    def register(self, address: int, size: int) -> bytes:
        _check(self._engine.register_memory(address, size), "register memory")
        return self._metadata

    def read(self, metadata: bytes, source: int, target: int, length: int, stop: threading.Event) -> None:
        _check(self._engine.transfer_sync_read(metadata.decode(), target, source, length), "read")


def _configure(host: str, protocol: str) -> None:
    """Set the options that the transfer engine takes only from the environment."""
    os.environ["MC_TCP_BIND_ADDRESS"] = host
    os.environ.setdefault("MC_TRANSFER_TIMEOUT", str(staging.READ_SECONDS))
    os.environ.setdefault("MC_TCP_ENABLE_CONNECTION_POOL", "1")
    os.environ.setdefault("MC_LOG_LEVEL", "WARNING")
    if ":" in host:
        os.environ["MC_USE_IPV6"] = "1"
    # Unless TCP is forced, the transfer engine uses any RDMA device that it finds.
    if protocol == "tcp":
        os.environ["MC_FORCE_TCP"] = "1"
    else:
        os.environ.pop("MC_FORCE_TCP", None)


def _check(status: int, action: str) -> None:
    if status != 0:
        raise ConnectionError(f"Mooncake failed to {action}, with status {status}")
