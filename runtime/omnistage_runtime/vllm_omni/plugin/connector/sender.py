"""The sending end of an edge. It listens, because vLLM-Omni tells only the receiver where its peer is.

A receiver says which keys it wants, and each payload is pushed as soon as it is put, so nothing polls the
network. A payload stays in the buffer until the receiving stage has taken it, so a broken connection loses
nothing.
"""

import contextlib
import socket
import threading

from omnistage_runtime.connectors.handshake import Membership
from omnistage_runtime.vllm_omni.plugin.connector import protocol
from omnistage_runtime.vllm_omni.plugin.connector.payload_buffer import PayloadBuffer
from omnistage_runtime.vllm_omni.plugin.connector.protocol import (
    Address,
    BlockingConnection,
    FrameKind,
    PayloadFrame,
)
from omnistage_runtime.vllm_omni.plugin.log import logger

_EXPIRY_INTERVAL_SECONDS = 1


class PayloadSender:
    """The server from which receivers fetch one stage's payloads. It is thread-safe."""

    def __init__(
        self, address: Address, membership: Membership, stage_id: int, buffer: PayloadBuffer
    ) -> None:
        self._membership = membership
        self._stage_id = stage_id
        self._listener = _listen(address, stage_id)
        self.address: Address = self._listener.getsockname()[:2]
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._buffer = buffer
        self._wanted_keys: dict[BlockingConnection, set[str]] = {}
        threading.Thread(target=self._accept, name="omnistage-accept", daemon=True).start()

    def put(self, frame: PayloadFrame) -> None:
        with self._lock:
            self._buffer.add(frame)
            for connection in self._wanted_keys:
                self._send_if_wanted(connection, frame.key)

    def held_keys(self) -> list[str]:
        with self._lock:
            return self._buffer.keys()

    def discard(self, key: str) -> bool:
        with self._lock:
            return self._buffer.remove(key)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            protocol.shut_down(self._listener)
            for connection in self._wanted_keys:
                connection.close()

    def _accept(self) -> None:
        """Accept receivers, and evict old payloads in between."""
        with self._listener:
            while not self._closed.is_set():
                try:
                    accepted, peer = self._listener.accept()
                except TimeoutError:
                    pass
                except OSError as error:
                    if not self._closed.wait(_EXPIRY_INTERVAL_SECONDS):
                        logger.error("Stage %d cannot accept a receiver: %s.", self._stage_id, error)
                else:
                    arguments = (accepted, peer[0])
                    threading.Thread(target=self._serve, args=arguments, daemon=True).start()
                with self._lock:
                    self._buffer.expire()

    def _serve(self, accepted: socket.socket, peer: str) -> None:
        try:
            connection = protocol.accept(accepted, self._membership, self._stage_id)
        except OSError as error:
            logger.warning("Stage %d rejected %s: %s.", self._stage_id, peer, error)
            return
        with self._lock:
            self._wanted_keys[connection] = set()
        # A receiver that loses its connection reports that itself, and connects again.
        with contextlib.closing(connection), contextlib.suppress(OSError):
            while not self._closed.is_set():
                self._handle(connection, connection.receive())
        with self._lock:
            del self._wanted_keys[connection]

    def _handle(self, connection: BlockingConnection, frame: PayloadFrame) -> None:
        with self._lock:
            match frame.kind:
                case FrameKind.WANT:
                    self._wanted_keys[connection].add(frame.key)
                    self._send_if_wanted(connection, frame.key)
                case FrameKind.UNWANT:
                    self._wanted_keys[connection].discard(frame.key)
                case FrameKind.TAKEN:
                    self._buffer.remove(frame.key)

    def _send_if_wanted(self, connection: BlockingConnection, key: str) -> None:
        if key in self._wanted_keys[connection] and (frame := self._buffer.find(key)):
            self._wanted_keys[connection].remove(key)
            connection.send(frame)


def _listen(address: Address, stage_id: int) -> socket.socket:
    host, port = address
    try:
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise OSError(
            f"Stage {stage_id} cannot listen on {host}:{port}: {error.strerror}. "
            "If another process has that port, change zmq_port in the connector's extra."
        ) from error
    listener.settimeout(_EXPIRY_INTERVAL_SECONDS)
    return listener
