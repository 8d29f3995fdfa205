"""The receiving end of an edge: one sender, as the stage that reads from it sees it.

Upstream polls for all its requests in one thread, so asking never touches the network. A thread for each
sender dials, and files what arrives. The sender keeps a payload until it is taken here, so whatever
nobody asks for any more can be forgotten, and fetched again.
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
COMPLAINT_SECONDS = 20
_ARRIVAL_SECONDS = 30
_REDIAL_SECONDS = 0.02
_REDIAL_STRANGER_SECONDS = 5


class PayloadGoneError(LookupError):
    pass


@dataclass
class _Want:
    asked_at: float = 0
    frame: PayloadFrame | None = None
    reported_gone: bool = False


class PayloadReceiver:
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
        self._wants: OrderedDict[str, _Want] = OrderedDict()
        self._link: BlockingConnection | None = None
        self._arriving: str | None = None
        self._complained_at: float | None = None
        self._began_at = clock()
        self.trouble: str | None = None
        """Why there is no connection, if the last one failed."""
        threading.Thread(target=self._stay_connected, name="omnistage-read", daemon=True).start()

    def expect(self, key: str) -> None:
        """Has the payload sent over as soon as it exists."""
        with self._changed:
            self._want(key)

    def take(self, key: str, seconds: float = 0) -> PayloadFrame | None:
        """The payload, if it is here within that time. With any time at all, one in transit is awaited."""
        with self._changed:
            want = self._want(key)
            if seconds > 0:
                self._changed.wait_for(lambda: want.frame, seconds)
                self._changed.wait_for(lambda: want.frame or self._arriving != key, _ARRIVAL_SECONDS)
            if want.frame is None or want.reported_gone:
                return None
            if want.frame.kind is FrameKind.GONE:
                want.reported_gone = True  # Upstream logs this and asks again, every millisecond.
                raise PayloadGoneError(f"{key} was dropped by {self._name}: {want.frame.body.decode()}.")
            self._forget(key, FrameKind.TAKEN)
            return want.frame

    def abandon(self, key: str) -> None:
        with self._changed:
            self._forget(key, FrameKind.UNWANT)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
            if self._link:
                self._link.close()

    def _want(self, key: str) -> _Want:
        self._forget_stale()
        if key not in self._wants:
            self._wants[key] = _Want()
            self._tell(FrameKind.WANT, key)
            self._changed.notify_all()
        self._wants.move_to_end(key)
        self._wants[key].asked_at = self._clock()
        return self._wants[key]

    def _forget(self, key: str, telling: FrameKind) -> None:
        if self._wants.pop(key, None):
            self._tell(telling, key)

    def _forget_stale(self) -> None:
        while self._wants:
            key, want = next(iter(self._wants.items()))
            if self._clock() - want.asked_at < FORGET_SECONDS:
                return
            self._forget(key, FrameKind.UNWANT)

    def _tell(self, kind: FrameKind, key: str) -> None:
        if self._link:
            self._link.send(PayloadFrame(kind, key))

    def _stay_connected(self) -> None:
        while self._await_demand():
            try:
                with contextlib.closing(self._dial()) as link:
                    self._use(link)
                    while not self._closed.is_set():
                        self._file(link.receive(self._announce))
            except OSError as error:
                self._lose(error)
                stranger = isinstance(error, HandshakeError)
                self._closed.wait(_REDIAL_STRANGER_SECONDS if stranger else _REDIAL_SECONDS)

    def _await_demand(self) -> bool:
        with self._changed:
            self._forget_stale()
            self._changed.wait_for(lambda: self._wants or self._closed.is_set())
            return not self._closed.is_set()

    def _use(self, link: BlockingConnection) -> None:
        with self._changed:
            self._link, self.trouble = link, None
            for key, want in self._wants.items():
                if want.frame is None:
                    self._tell(FrameKind.WANT, key)

    def _announce(self, key: str) -> None:
        with self._changed:
            self._arriving = key

    def _file(self, frame: PayloadFrame) -> None:
        with self._changed:
            self._arriving = None
            if want := self._wants.get(frame.key):
                want.frame = frame
            self._changed.notify_all()

    def _lose(self, error: OSError) -> None:
        with self._changed:
            self._link = self._arriving = None
            self._changed.notify_all()
            self.trouble = (
                f"No connection to {self._name}: {error}. "
                "Look at that stage's log, and check that the cell's pods may reach each other on every port."
            )
            if self._wants and not self._closed.is_set() and self._may_complain(error):
                self._complained_at = self._clock()
                logger.error("%s", self.trouble)

    def _may_complain(self, error: OSError) -> bool:
        if self._complained_at is not None:
            return self._clock() - self._complained_at >= COMPLAINT_SECONDS
        # A sender opens its port with its first payload, so at first a refusal means only "not yet".
        early = self._clock() - self._began_at < COMPLAINT_SECONDS
        return not (early and isinstance(error, ConnectionRefusedError))
