"""One replica of a stage, as those who send it requests see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from omnistage_api import wiring
from omnistage_runtime.connectors import endpoints, handshake, messages
from omnistage_runtime.connectors.connection import Link
from omnistage_runtime.connectors.frames import Frame

_CONNECTOR = wiring.Connector(name="TcpConnector")


class Listener(Protocol):
    """A request that is told of its frames, and of the loss of a link."""

    def deliver(self, link: Link, frame: Frame) -> None: ...

    def lose(self, stage_id: int) -> None: ...


@dataclass(eq=False)
class Replica:
    """One stage process, with the link to it and the requests that are open there."""

    stage_id: int
    address: messages.Address
    ready: bool = False
    link: Link | None = None
    """Set while the replica takes new requests. Those under way keep the link that they started on."""
    requests: dict[messages.Ticket, Listener] = field(default_factory=dict)
    profile: messages.Profile | None = None
    """Its answer to an `Inquiry` on the present link."""
    last_job: float = 0
    """When it was last chosen."""
    draining: bool = False
    """Whether it said on its last link that it is stopping."""
    unreachable: bool = False
    """Whether the last dial failed."""
    token_mismatch: bool = False
    """Whether it failed because the peer's proof in the handshake was wrong."""

    async def dial(self, membership: handshake.Membership) -> Link:
        """Every failure is an OSError."""
        try:
            self.link = await endpoints.dial(self.address, membership, self.stage_id, _CONNECTOR)
        except OSError as error:
            self.unreachable = True
            self.token_mismatch = isinstance(error, handshake.ProofError)
            raise
        self.draining = self.unreachable = self.token_mismatch = False
        return self.link

    async def read(self, link: Link, on_profile: Callable[[], object] = lambda: None) -> None:
        """Pass each frame to its request, until the link closes."""
        try:
            async for frame in link.receive():
                match frame.message:
                    case messages.Draining():
                        self.link, self.draining = None, True
                    case messages.Profile() as profile:
                        self.profile = profile
                        on_profile()
                    case object(ticket=ticket) if ticket in self.requests:
                        self.requests[ticket].deliver(link, frame)
        finally:
            self.link = self.profile = None
            for listener in list(self.requests.values()):
                listener.lose(self.stage_id)
