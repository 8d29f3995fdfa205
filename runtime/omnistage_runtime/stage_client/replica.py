"""One replica of a stage, as those who send it requests see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from omnistage_api import wiring
from omnistage_runtime.connectors import endpoints, handshake, messages
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.frames import Frame

_CONNECTOR = wiring.EdgeConnector(name="TcpConnector")


class RequestListener(Protocol):
    """A request that is told of its frames, and of the loss of a link."""

    def deliver(self, connection: Connection, frame: Frame) -> None: ...

    def lose(self, stage_id: int) -> None: ...


@dataclass(eq=False)
class StageReplica:
    """One stage process, with the link to it and the requests that are open there."""

    stage_id: int
    address: messages.Address
    ready: bool = False
    connection: Connection | None = None
    """Set while the replica takes new requests. Those under way keep the link that they started on."""
    requests: dict[messages.AttemptId, RequestListener] = field(default_factory=dict)
    info: messages.StageInfo | None = None
    """Its answer to an `Inquiry` on the present link."""
    last_chosen_at: float = 0
    """When it was last chosen."""
    draining: bool = False
    """Whether it said on its last link that it is stopping."""
    unreachable: bool = False
    """Whether the last dial failed."""
    token_mismatch: bool = False
    """Whether it failed because the peer's proof in the handshake was wrong."""

    async def dial(self, membership: handshake.Membership) -> Connection:
        """Every failure is an OSError."""
        try:
            self.connection = await endpoints.dial(self.address, membership, self.stage_id, _CONNECTOR)
        except OSError as error:
            self.unreachable = True
            self.token_mismatch = isinstance(error, handshake.ProofError)
            raise
        self.draining = self.unreachable = self.token_mismatch = False
        return self.connection

    async def read(self, connection: Connection, on_profile: Callable[[], object] = lambda: None) -> None:
        """Pass each frame to its request, until the link closes."""
        try:
            async for frame in connection.receive():
                match frame.message:
                    case messages.Draining():
                        self.connection, self.draining = None, True
                    case messages.StageInfo() as profile:
                        self.info = profile
                        on_profile()
                    case object(attempt_id=attempt_id) if attempt_id in self.requests:
                        self.requests[attempt_id].deliver(connection, frame)
        finally:
            self.connection = self.info = None
            for listener in list(self.requests.values()):
                listener.lose(self.stage_id)
