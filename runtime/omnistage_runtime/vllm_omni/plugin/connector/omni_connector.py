"""The implementation of vLLM-Omni's connector interface.

The head computes each sender's address, whatever the connector is, and passes it to the receiver with the
request. A sender here listens on that address.

vLLM-Omni builds many connectors that never send: in the scheduler and the runner, in every rank, and in a
middle stage with the role of receiver. So a connector opens its port only for its first payload.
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
    """Make the connector available to deploy files."""
    OmniConnectorFactory.register_connector(CONNECTOR, OmnistageConnector)
    # Register as a virtual subclass, because vLLM-Omni's chunk adapter cleans up after an aborted request
    # only if the connector is a SharedMemoryConnector.
    SharedMemoryConnector.register(OmnistageConnector)


class OmnistageConnector(OmniConnectorBase):  # type: ignore[misc]
    """A connector that sends payloads over TCP. One instance may both send and receive."""

    def __init__(self, config: Json) -> None:
        self._lock = threading.Lock()
        self._sender: PayloadSender | None = None
        self._receivers: dict[Address, PayloadReceiver] = {}
        # vLLM-Omni reads `config` and `stage_id`. Only its KV transfer manager creates a connector with no
        # stage id. A diffusion stage uses that manager for its other payloads as well.
        self.config = config
        self.stage_id = config.get("stage_id")
        self._for_kv = self.stage_id is None

        self._host = _from_launcher("OMNISTAGE_HOST")
        self._membership = Membership(
            _from_launcher("OMNISTAGE_CELL"), Path(_from_launcher("OMNISTAGE_TOKEN_FILE"))
        )
        self._base_port = int(config["zmq_port"])
        self._buffer = PayloadBuffer(
            max_bytes=int(config.get("max_held_bytes", _MAX_HELD_BYTES)),
            max_seconds=float(config.get("max_held_seconds", MAX_HELD_SECONDS)),
        )
        self.update_sender_info(config.get("sender_host"), config.get("sender_zmq_port"))

    def put(self, from_stage: str, to_stage: str, put_key: str, data: Any) -> tuple[bool, int, Json]:
        if isinstance(data, bytes):
            frame = PayloadFrame(FrameKind.BYTES, put_key, data)
        else:
            frame = PayloadFrame(FrameKind.OBJECT, put_key, self.serialize_obj(data))
        sender = self._sender_for(int(from_stage))
        sender.put(frame)
        host, port = sender.address
        return True, len(frame.body), {"source_host": host, "source_port": port}

    def get(
        self, from_stage: str, to_stage: str, get_key: str, metadata: Json | None = None
    ) -> tuple[Any, int] | None:
        receiver = self._receiver_from(int(from_stage), metadata)
        if self._for_kv:
            # The KV transfer manager waits for one request, and sleeps for up to half a second between calls.
            # Waiting here returns the payload sooner.
            return self._decode(receiver.take(get_key, _KV_WAIT_SECONDS))
        if frame := receiver.take(get_key):
            # Ask for the stream's next chunk at once, so that it is here when vLLM-Omni polls for it.
            stream, _, number = get_key.rpartition("_")
            if number.isdecimal():
                receiver.expect(f"{stream}_{int(number) + 1}")
        return self._decode(frame)

    def get_with_deadline(
        self, from_stage: str, to_stage: str, get_key: str, metadata: Json | None = None, *, deadline: float
    ) -> tuple[Any, int] | None:
        """Wait for a payload until `deadline`.

        A payload that is already in transit gets more time, because vLLM-Omni allows 2 s whatever the size.
        """
        receiver = self._receiver_from(int(from_stage), metadata)
        frame = receiver.take(get_key, deadline - time.monotonic())
        if frame is None and (error := receiver.connection_error):
            raise ConnectionError(error)
        return self._decode(frame)

    def update_sender_info(self, host: str | None, port: int | None) -> None:
        """Set the sender for calls that have no metadata. The KV transfer manager sets it per request."""
        self._default_sender: Json = {"source_host": host, "source_port": port}

    def abandon_get(self, get_key: str) -> None:
        for receiver in list(self._receivers.values()):
            receiver.abandon(get_key)

    def cleanup(self, request_id: str) -> bool:
        """Drop one payload. Despite the parameter's name, vLLM-Omni passes a payload's key."""
        return self._sender is not None and self._sender.discard(request_id)

    def cleanup_prefix(self, key_prefix: str) -> int:
        """Drop the payloads whose key is this prefix and a chunk number, and return their count."""
        chunks = [key for key in self._held_keys() if key.rstrip("0123456789") == key_prefix]
        return sum(map(self.cleanup, chunks))

    def health(self) -> Json:
        receivers = list(self._receivers.values())
        errors = [receiver.connection_error for receiver in receivers if receiver.connection_error]
        return {"status": "unhealthy" if errors else "healthy", "errors": errors, "held": self._held_keys()}

    def close(self) -> None:
        for end in filter(None, [self._sender, *self._receivers.values()]):
            end.close()

    def _held_keys(self) -> list[str]:
        return self._sender.held_keys() if self._sender else []

    def _sender_for(self, stage_id: int) -> PayloadSender:
        with self._lock:
            if self._sender is None:
                address = (self._host, self._port(stage_id))
                self._sender = PayloadSender(address, self._membership, stage_id, self._buffer)
                logger.info("%s: stage %d sends from %s:%d.", CONNECTOR, stage_id, *self._sender.address)
            return self._sender

    def _port(self, stage_id: int) -> int:
        if self._for_kv and "VLLM_OMNI_REPLICA_ID" not in os.environ:
            # A diffusion stage is not told its replica id. So it takes any free port, which `put` returns.
            return 0
        port: int = initialization.compute_connector_zmq_port(
            self._base_port,
            purpose="kv_transfer" if self._for_kv else "request_forwarding",
            from_stage=stage_id,
            local_rank=kv_utils.get_local_tp_rank() if self._for_kv else 0,
            replica_id=kv_utils.get_omni_replica_id(),
        )
        return port

    def _receiver_from(self, stage_id: int, metadata: Json | None) -> PayloadReceiver:
        sender = metadata or self._default_sender
        if not (sender.get("source_host") and sender.get("source_port")):
            raise LookupError(
                f"The head did not say where stage {stage_id} is. Its deploy file must name {CONNECTOR} "
                "on that stage's outgoing edge, with a zmq_port and no role."
            )
        address = (str(sender["source_host"]), int(sender["source_port"]))
        with self._lock:
            if address not in self._receivers:
                self._receivers[address] = PayloadReceiver(address, self._membership, stage_id)
            return self._receivers[address]

    def _decode(self, frame: PayloadFrame | None) -> tuple[Any, int] | None:
        if frame is None:
            return None
        data = frame.body if frame.kind is FrameKind.BYTES else self.deserialize_obj(frame.body)
        return data, len(frame.body)


def _from_launcher(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise LookupError(f"{name} is not set. {CONNECTOR} works only under Omnistage's launcher.")
    return value
