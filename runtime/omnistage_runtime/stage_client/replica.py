"""One replica of a stage, as its clients see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from omnistage_api import wiring
from omnistage_runtime.connectors import endpoints, handshake, messages
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.frames import Frame

_CONNECTOR = wiring.EdgeConnector(name="TcpConnector")


class RequestListener(Protocol):
    """An open request. It receives the frames that carry its id, and is told when the connection is lost."""

    def deliver(self, connection: Connection, frame: Frame) -> None: ...

    def connection_lost(self, stage_id: int) -> None: ...


@dataclass(eq=False)
class StageReplica:
    """One stage process, with the connection to it and the requests that are open there."""

    stage_id: int
    address: messages.Address
    ready: bool = False
    connection: Connection | None = None
    """The connection for new requests, or None if the replica takes none.

    Requests in flight keep their own reference to the connection.
    """
    requests: dict[messages.AttemptId, RequestListener] = field(default_factory=dict)
    info: messages.StageInfo | None = None
    """The replica's response to `GetStageInfo` on the current connection."""
    last_chosen_at: float = 0
    """When it was last chosen for a request."""
    draining: bool = False
    """Whether the replica sent `Draining` on its latest connection."""
    unreachable: bool = False
    """Whether the last dial failed."""
    token_mismatch: bool = False
    """Whether the last dial failed because the peer's proof in the handshake was wrong."""

    async def dial(self, membership: handshake.Membership) -> Connection:
        """Open and return a connection to the replica. Every failure is an OSError."""
        try:
            self.connection = await endpoints.dial(self.address, membership, self.stage_id, _CONNECTOR)
        except OSError as error:
            self.unreachable = True
            self.token_mismatch = isinstance(error, handshake.ProofError)
            raise
        self.draining = self.unreachable = self.token_mismatch = False
        return self.connection

    async def read(self, connection: Connection, on_info: Callable[[], object] = lambda: None) -> None:
        """Pass each frame to its request, until the connection closes."""
        try:
            async for frame in connection.receive():
                match frame.message:
                    case messages.Draining():
                        self.connection = None
                        self.draining = True
                    case messages.StageInfo() as info:
                        self.info = info
                        on_info()
                    case object(attempt_id=attempt_id) if attempt_id in self.requests:
                        self.requests[attempt_id].deliver(connection, frame)
        finally:
            self.connection = self.info = None
            for listener in list(self.requests.values()):
                listener.connection_lost(self.stage_id)
