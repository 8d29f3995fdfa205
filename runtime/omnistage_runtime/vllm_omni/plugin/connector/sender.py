"""The sending end of an edge. It listens, since upstream tells only the receiver where its peer is.

A receiver says which keys it wants, and each is pushed the moment it is put, so nothing polls the network.
A payload stays on the shelf until the receiving stage has taken it, so a broken connection loses nothing.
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

_EXPIRY_SECONDS = 1


class PayloadSender:
    def __init__(self, address: Address, membership: Membership, stage_id: int, shelf: PayloadBuffer) -> None:
        self._membership = membership
        self._stage_id = stage_id
        self._listener = _listen(address, stage_id)
        self.address: Address = self._listener.getsockname()[:2]
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._shelf = shelf
        self._wanted: dict[BlockingConnection, set[str]] = {}
        threading.Thread(target=self._accept, name="omnistage-accept", daemon=True).start()

    def put(self, frame: PayloadFrame) -> None:
        with self._lock:
            self._shelf.add(frame)
            for link in self._wanted:
                self._offer(link, frame.key)

    def held(self) -> list[str]:
        with self._lock:
            return self._shelf.keys()

    def discard(self, key: str) -> bool:
        with self._lock:
            return self._shelf.remove(key)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            protocol.hang_up(self._listener)
            for link in self._wanted:
                link.close()

    def _accept(self) -> None:
        with self._listener:
            while not self._closed.is_set():
                try:
                    connection, peer = self._listener.accept()
                except TimeoutError:
                    pass
                except OSError as error:
                    if not self._closed.wait(_EXPIRY_SECONDS):
                        logger.error("Stage %d cannot accept a receiver: %s.", self._stage_id, error)
                else:
                    arguments = (connection, peer[0])
                    threading.Thread(target=self._serve, args=arguments, daemon=True).start()
                with self._lock:
                    self._shelf.expire()

    def _serve(self, connection: socket.socket, peer: str) -> None:
        try:
            link = protocol.answer(connection, self._membership, self._stage_id)
        except OSError as error:
            logger.warning("Stage %d turned away %s: %s.", self._stage_id, peer, error)
            return
        with self._lock:
            self._wanted[link] = set()
        # A receiver that loses its connection reports that itself, and dials again.
        with contextlib.closing(link), contextlib.suppress(OSError):
            while not self._closed.is_set():
                self._heed(link, link.receive())
        with self._lock:
            del self._wanted[link]

    def _heed(self, link: BlockingConnection, frame: PayloadFrame) -> None:
        with self._lock:
            match frame.kind:
                case FrameKind.WANT:
                    self._wanted[link].add(frame.key)
                    self._offer(link, frame.key)
                case FrameKind.UNWANT:
                    self._wanted[link].discard(frame.key)
                case FrameKind.TAKEN:
                    self._shelf.remove(frame.key)

    def _offer(self, link: BlockingConnection, key: str) -> None:
        if key in self._wanted[link] and (frame := self._shelf.find(key)):
            self._wanted[link].remove(key)
            link.send(frame)


def _listen(address: Address, stage_id: int) -> socket.socket:
    host, port = address
    try:
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise OSError(
            f"Stage {stage_id} cannot listen on {host}:{port}: {error.strerror}. "
            "If another process has that port, change zmq_port in the connector's extra."
        ) from error
    listener.settimeout(_EXPIRY_SECONDS)
    return listener
