"""The receiving end of an edge, which fetches payloads from one sender.

vLLM-Omni polls for all its requests in one thread, so a poll must not wait for the network. A background
thread connects, and stores what arrives. The sender keeps a payload until it is taken here. So a payload
that nobody polls for any more can be forgotten, and fetched again later.
"""

import contextlib
import functools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from omnistage_runtime.connectors.handshake import HandshakeError, Membership
from omnistage_runtime.vllm_omni.plugin.connector import protocol
from omnistage_runtime.vllm_omni.plugin.connector.protocol import (
    Address,
    BlockingConnection,
    FrameKind,
    PayloadFrame,
)
from omnistage_runtime.vllm_omni.plugin.log import logger

FORGET_SECONDS = 60
LOG_INTERVAL_SECONDS = 20
_IN_TRANSIT_SECONDS = 30
_RECONNECT_SECONDS = 0.02
_RECONNECT_AFTER_REJECTION_SECONDS = 5


class PayloadGoneError(LookupError):
    """The sender evicted the payload before it was taken."""


@dataclass
class _Subscription:
    """A key that the stage polls for, with its payload once that has arrived."""

    polled_at: float = 0
    frame: PayloadFrame | None = None
    reported_gone: bool = False


class PayloadReceiver:
    """The client of one PayloadSender. It is thread-safe, and reconnects by itself."""

    def __init__(
        self,
        address: Address,
        membership: Membership,
        stage_id: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._dial = functools.partial(protocol.dial, address, membership, stage_id)
        self._name = f"stage {stage_id} at {address[0]}:{address[1]}"
        self._clock = clock
        self._closed = threading.Event()
        self._changed = threading.Condition()
        self._subscriptions: OrderedDict[str, _Subscription] = OrderedDict()
        self._connection: BlockingConnection | None = None
        self._key_in_transit: str | None = None
        self._logged_at: float | None = None
        self._created_at = clock()
        self.connection_error: str | None = None
        """The error of the last connection or connection attempt, or None once a connection is open."""
        threading.Thread(target=self._stay_connected, name="omnistage-read", daemon=True).start()

    def expect(self, key: str) -> None:
        """Ask the sender to send the payload as soon as it exists."""
        with self._changed:
            self._subscribe(key)

    def take(self, key: str, seconds: float = 0) -> PayloadFrame | None:
        """Return the payload, or None if it does not arrive within `seconds`.

        If `seconds` is positive and the payload is in transit when they have passed, this waits for the
        transfer, for up to `_IN_TRANSIT_SECONDS` more.
        """
        with self._changed:
            subscription = self._subscribe(key)
            if seconds > 0:
                self._changed.wait_for(lambda: subscription.frame, seconds)
                self._changed.wait_for(
                    lambda: subscription.frame or self._key_in_transit != key, _IN_TRANSIT_SECONDS
                )
            if subscription.frame is None or subscription.reported_gone:
                return None
            if subscription.frame.kind is FrameKind.GONE:
                # Raised only once, because vLLM-Omni logs it and polls again, every millisecond.
                subscription.reported_gone = True
                raise PayloadGoneError(
                    f"{key} was dropped by {self._name}: {subscription.frame.body.decode()}."
                )
            self._unsubscribe(key, FrameKind.TAKEN)
            return subscription.frame

    def abandon(self, key: str) -> None:
        """Stop waiting for a payload. The sender keeps it."""
        with self._changed:
            self._unsubscribe(key, FrameKind.UNWANT)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
            if self._connection:
                self._connection.close()

    def _subscribe(self, key: str) -> _Subscription:
        self._unsubscribe_stale()
        if key not in self._subscriptions:
            self._subscriptions[key] = _Subscription()
            self._send(FrameKind.WANT, key)
            self._changed.notify_all()
        self._subscriptions.move_to_end(key)
        self._subscriptions[key].polled_at = self._clock()
        return self._subscriptions[key]

    def _unsubscribe(self, key: str, kind: FrameKind) -> None:
        if self._subscriptions.pop(key, None):
            self._send(kind, key)

    def _unsubscribe_stale(self) -> None:
        while self._subscriptions:
            key, subscription = next(iter(self._subscriptions.items()))
            if self._clock() - subscription.polled_at < FORGET_SECONDS:
                return
            self._unsubscribe(key, FrameKind.UNWANT)

    def _send(self, kind: FrameKind, key: str) -> None:
        if self._connection:
            self._connection.send(PayloadFrame(kind, key))

    def _stay_connected(self) -> None:
        while self._wait_for_subscription():
            try:
                with contextlib.closing(self._dial()) as connection:
                    self._on_connect(connection)
                    while not self._closed.is_set():
                        self._on_frame(connection.receive(self._on_key))
            except OSError as error:
                self._on_disconnect(error)
                is_rejected = isinstance(error, HandshakeError)
                self._closed.wait(_RECONNECT_AFTER_REJECTION_SECONDS if is_rejected else _RECONNECT_SECONDS)

    def _wait_for_subscription(self) -> bool:
        """Return True once a connection is needed, or False once the receiver is closed."""
        with self._changed:
            self._unsubscribe_stale()
            self._changed.wait_for(lambda: self._subscriptions or self._closed.is_set())
            return not self._closed.is_set()

    def _on_connect(self, connection: BlockingConnection) -> None:
        with self._changed:
            self._connection = connection
            self.connection_error = None
            for key, subscription in self._subscriptions.items():
                if subscription.frame is None:
                    self._send(FrameKind.WANT, key)

    def _on_key(self, key: str) -> None:
        with self._changed:
            self._key_in_transit = key

    def _on_frame(self, frame: PayloadFrame) -> None:
        with self._changed:
            self._key_in_transit = None
            if subscription := self._subscriptions.get(frame.key):
                subscription.frame = frame
            self._changed.notify_all()

    def _on_disconnect(self, error: OSError) -> None:
        with self._changed:
            self._connection = None
            self._key_in_transit = None
            self._changed.notify_all()
            self.connection_error = (
                f"No connection to {self._name}: {error}. "
                "Look at that stage's log, and check that the cell's pods may reach each other on every port."
            )
            if self._subscriptions and not self._closed.is_set() and self._should_log(error):
                self._logged_at = self._clock()
                logger.error("%s", self.connection_error)

    def _should_log(self, error: OSError) -> bool:
        if self._logged_at is not None:
            return self._clock() - self._logged_at >= LOG_INTERVAL_SECONDS
        # A sender opens its port with its first payload, so at first a refused connection is normal.
        is_early = self._clock() - self._created_at < LOG_INTERVAL_SECONDS
        return not (is_early and isinstance(error, ConnectionRefusedError))
