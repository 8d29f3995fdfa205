"""Omnistage's transport, behind upstream's connector interface.

The head works out each sender's address for a connector of any name, and hands it to the receiver with the
request. This module listens where the head says it does.

Upstream builds more connectors than ever send: in the scheduler and the runner, in every rank, and in a
middle stage under the role of receiver. So a connector opens its port with its first payload.
"""

import os
import threading
import time
from pathlib import Path
from typing import Any

from vllm_omni.distributed.omni_connectors import (
    OmniConnectorBase,
    OmniConnectorFactory,
    SharedMemoryConnector,
)
from vllm_omni.distributed.omni_connectors.utils import initialization, kv_utils

from omnistage_api import Json
from omnistage_api.contract.cell_member import CONNECTOR
from omnistage_runtime.connectors.handshake import Membership
from omnistage_runtime.vllm_omni.plugin.connector.payload_buffer import MAX_HELD_SECONDS, PayloadBuffer
from omnistage_runtime.vllm_omni.plugin.connector.protocol import Address, FrameKind, PayloadFrame
from omnistage_runtime.vllm_omni.plugin.connector.receiver import PayloadReceiver
from omnistage_runtime.vllm_omni.plugin.connector.sender import PayloadSender
from omnistage_runtime.vllm_omni.plugin.log import logger

_MAX_HELD_BYTES = 4 << 30
_KV_WAIT_SECONDS = 0.5


def register() -> None:
    OmniConnectorFactory.register_connector(CONNECTOR, OmnistageConnector)
    # The chunk adapter cleans up after an aborted request only for instances of this class.
    SharedMemoryConnector.register(OmnistageConnector)


class OmnistageConnector(OmniConnectorBase):  # type: ignore[misc]
    def __init__(self, config: Json) -> None:
        self._lock = threading.Lock()
        self._sender: PayloadSender | None = None
        self._sources: dict[Address, PayloadReceiver] = {}
        # Upstream reads these two. Its KV transfer manager, which a diffusion stage uses for payloads as
        # well, is the one builder that gives no stage id.
        self.config = config
        self.stage_id = config.get("stage_id")
        self._for_kv = self.stage_id is None

        self._host = _from_launcher("OMNISTAGE_HOST")
        self._membership = Membership(
            _from_launcher("OMNISTAGE_CELL"), Path(_from_launcher("OMNISTAGE_TOKEN_FILE"))
        )
        self._base_port = int(config["zmq_port"])
        self._shelf = PayloadBuffer(
            max_bytes=int(config.get("max_held_bytes", _MAX_HELD_BYTES)),
            max_seconds=float(config.get("max_held_seconds", MAX_HELD_SECONDS)),
        )
        self.update_sender_info(config.get("sender_host"), config.get("sender_zmq_port"))

    def put(self, from_stage: str, to_stage: str, put_key: str, data: Any) -> tuple[bool, int, Json]:
        if isinstance(data, bytes):
            frame = PayloadFrame(FrameKind.BYTES, put_key, data)
        else:
            frame = PayloadFrame(FrameKind.OBJECT, put_key, self.serialize_obj(data))
        sender = self._sender_of(int(from_stage))
        sender.put(frame)
        host, port = sender.address
        return True, len(frame.body), {"source_host": host, "source_port": port}

    def get(
        self, from_stage: str, to_stage: str, get_key: str, metadata: Json | None = None
    ) -> tuple[Any, int] | None:
        source = self._source_of(int(from_stage), metadata)
        if self._for_kv:
            # This caller has one request to wait for, and sleeps up to half a second between its calls.
            return self._open(source.take(get_key, _KV_WAIT_SECONDS))
        if frame := source.take(get_key):
            stream, _, number = get_key.rpartition("_")
            if number.isdecimal():
                source.expect(f"{stream}_{int(number) + 1}")
        return self._open(frame)

    def get_with_deadline(
        self, from_stage: str, to_stage: str, get_key: str, metadata: Json | None = None, *, deadline: float
    ) -> tuple[Any, int] | None:
        """Overruns the deadline for a payload in transit: upstream allows 2 s, whatever its size."""
        source = self._source_of(int(from_stage), metadata)
        frame = source.take(get_key, deadline - time.monotonic())
        if frame is None and (trouble := source.trouble):
            raise ConnectionError(trouble)
        return self._open(frame)

    def update_sender_info(self, host: str | None, port: int | None) -> None:
        """Where calls with no metadata should look. The KV transfer manager says so for each request."""
        self._usual_source: Json = {"source_host": host, "source_port": port}

    def abandon_get(self, get_key: str) -> None:
        for source in list(self._sources.values()):
            source.abandon(get_key)

    def cleanup(self, request_id: str) -> bool:
        """Upstream passes a payload's key, whatever the name says."""
        return self._sender is not None and self._sender.discard(request_id)

    def cleanup_prefix(self, key_prefix: str) -> int:
        chunks = [key for key in self._held() if key.rstrip("0123456789") == key_prefix]
        return sum(map(self.cleanup, chunks))

    def health(self) -> Json:
        troubles = [source.trouble for source in list(self._sources.values()) if source.trouble]
        return {"status": "unhealthy" if troubles else "healthy", "errors": troubles, "held": self._held()}

    def close(self) -> None:
        for end in filter(None, [self._sender, *self._sources.values()]):
            end.close()

    def _held(self) -> list[str]:
        return self._sender.held() if self._sender else []

    def _sender_of(self, stage_id: int) -> PayloadSender:
        with self._lock:
            if self._sender is None:
                address = (self._host, self._port(stage_id))
                self._sender = PayloadSender(address, self._membership, stage_id, self._shelf)
                logger.info("%s: stage %d sends from %s:%d.", CONNECTOR, stage_id, *self._sender.address)
            return self._sender

    def _port(self, stage_id: int) -> int:
        if self._for_kv and "VLLM_OMNI_REPLICA_ID" not in os.environ:
            # A diffusion stage is not told its replica id. Its address travels in what `put` returns.
            return 0
        port: int = initialization.compute_connector_zmq_port(
            self._base_port,
            purpose="kv_transfer" if self._for_kv else "request_forwarding",
            from_stage=stage_id,
            local_rank=kv_utils.get_local_tp_rank() if self._for_kv else 0,
            replica_id=kv_utils.get_omni_replica_id(),
        )
        return port

    def _source_of(self, stage_id: int, metadata: Json | None) -> PayloadReceiver:
        where = metadata or self._usual_source
        if not (where.get("source_host") and where.get("source_port")):
            raise LookupError(
                f"The head did not say where stage {stage_id} is. Its deploy file must name {CONNECTOR} "
                "on that stage's outgoing edge, with a zmq_port and no role."
            )
        address = (str(where["source_host"]), int(where["source_port"]))
        with self._lock:
            if address not in self._sources:
                self._sources[address] = PayloadReceiver(address, self._membership, stage_id)
            return self._sources[address]

    def _open(self, frame: PayloadFrame | None) -> tuple[Any, int] | None:
        if frame is None:
            return None
        data = frame.body if frame.kind is FrameKind.BYTES else self.deserialize_obj(frame.body)
        return data, len(frame.body)


def _from_launcher(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise LookupError(f"{name} is not set. {CONNECTOR} works only under Omnistage's launcher.")
    return value
