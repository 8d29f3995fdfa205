"""One connection between two peers, shared by all of their requests."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from omnistage_runtime.chunks import Tensors
from omnistage_runtime.connectors import frames, messages

logger = logging.getLogger(__name__)


@dataclass
class Debt:
    """What one request has sent over a link that the peer has not yet taken."""

    cost: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.debts: dict[messages.Ticket, Debt] = {}

    @property
    def closed(self) -> bool:
        return self._writer.is_closing()

    def send(self, message: messages.Message, tensors: Tensors | None = None) -> None:
        """Queue a frame. This never waits: credits bound what each request may queue."""
        if not self.closed:
            self._writer.write(frames.encode(message, tensors or {}))

    async def receive(self) -> AsyncIterator[frames.Frame]:
        """Every frame but credits, until the link closes. A link needs a reader for credits to arrive."""
        try:
            while True:
                frame = await frames.read(self._reader)
                if not isinstance(frame.message, messages.Credit):
                    yield frame
                elif debt := self.debts.get(frame.message.ticket):
                    debt.cost -= frame.message.cost
                    debt.changed.set()
        except asyncio.IncompleteReadError:
            pass
        except OSError as error:
            logger.warning("Lost the link to %s: %s", self._writer.get_extra_info("peername"), error)
        finally:
            self.close()

    def close(self) -> None:
        self._writer.close()
        self._reader.feed_eof()
        for debt in self.debts.values():
            debt.changed.set()
