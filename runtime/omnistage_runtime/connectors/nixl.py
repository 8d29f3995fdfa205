"""The transfer library of `NixlConnector`.

This uses NIXL's low-level bindings, because its Python wrapper makes the progress thread use a whole core.
"""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator

from nixl import _bindings as bindings

from omnistage_api import Json
from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import network_interfaces, staging

# How long the progress thread sleeps unless traffic wakes it.
_PROGRESS_MICROSECONDS = 100_000
_POLL_SECONDS = 0.0002


class NixlLibrary(staging.TransferLibrary):
    """Reads a peer's memory with NIXL over UCX.

    The agents' metadata travels over the connection, so an agent needs no listener of its own.
    """

    connector = native_connectors.NIXL

    def __init__(self, host: str, settings: Json) -> None:
        super().__init__()
        _configure(host, settings)
        config = bindings.nixlAgentConfig()
        config.useProgThread = True
        config.pthrDelay = _PROGRESS_MICROSECONDS
        config.syncMode = bindings.NIXL_THREAD_SYNC_STRICT
        with _translate_errors("start"):
            self._agent = bindings.nixlAgent(uuid.uuid4().hex, config)
            self._backends = [self._agent.createBackend("UCX", {})]

    def register(self, address: int, size: int) -> bytes:
        region = bindings.nixlRegDList(bindings.DRAM_SEG, [(address, size, 0, "")])
        with _translate_errors("register memory"):
            self._agent.registerMem(region, self._backends)
            return bytes(self._agent.getLocalPartialMD(region, True, self._backends))

    def read(self, metadata: bytes, source: int, target: int, length: int, stop: threading.Event) -> None:
        local_memory = bindings.nixlXferDList(bindings.DRAM_SEG, [(target, length, 0)])
        remote_memory = bindings.nixlXferDList(bindings.DRAM_SEG, [(source, length, 0)])
        with _translate_errors("read"):
            peer = self._agent.loadRemoteMD(metadata)
            request = self._agent.createXferReq(
                bindings.NIXL_READ, local_memory, remote_memory, peer, b"", self._backends
            )
            try:
                self._run_transfer(request, stop)
            finally:
                self._agent.releaseXferReq(request)

    def _run_transfer(self, request: int, stop: threading.Event) -> None:
        deadline = time.monotonic() + staging.READ_SECONDS
        status = self._agent.postXferReq(request, b"")
        while status == bindings.NIXL_IN_PROG and time.monotonic() < deadline:
            if stop.wait(_POLL_SECONDS):
                break
            status = self._agent.getXferStatus(request)
        if status != bindings.NIXL_SUCCESS:
            raise TimeoutError(f"the transfer did not complete, and has the status {status}")


def _configure(host: str, settings: Json) -> None:
    """Set the options that UCX takes from the environment. By default it listens on every interface."""
    if settings.get("protocol", "tcp") == "tcp":
        os.environ["UCX_TLS"] = "tcp"
        os.environ["UCX_NET_DEVICES"] = network_interfaces.interface_of(host)
        os.environ["UCX_TCP_AF_PRIO"] = "inet6" if ":" in host else "inet"
    else:
        os.environ["UCX_TLS"] = "^tcp"
        os.environ["UCX_NET_DEVICES"] = settings.get("device_name") or "all"


@contextlib.contextmanager
def _translate_errors(action: str) -> Iterator[None]:
    """Turn any exception into a ConnectionError. NIXL's exceptions have no common base class to catch."""
    try:
        yield
    except Exception as error:
        raise ConnectionError(f"NIXL failed to {action}: {error}") from error
