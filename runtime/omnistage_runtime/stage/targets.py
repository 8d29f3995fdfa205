"""A stage's links to the replicas of the next stage, opened on first use and shared by all requests."""

import asyncio
from collections import defaultdict

from omnistage_runtime.connectors import handshake, tcp
from omnistage_runtime.connectors.link import Link
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.errors import UnavailableError


class Targets:
    def __init__(self, membership: handshake.Membership, stage_id: int, tasks: asyncio.TaskGroup) -> None:
        self._membership, self._stage_id, self._tasks = membership, stage_id, tasks
        self._links: dict[Address, Link] = {}
        self._dialing: dict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def link(self, address: Address) -> Link:
        async with self._dialing[address]:
            link = self._links.get(address)
            if link is None or link.closed:
                try:
                    link = await tcp.dial(address, self._membership, self._stage_id)
                except OSError as error:
                    raise UnavailableError(f"Stage {self._stage_id} cannot be reached: {error!r}.") from error
                self._links[address] = link
                self._tasks.create_task(self._take_credits(address, link))
            return link

    async def _take_credits(self, address: Address, link: Link) -> None:
        async for _ in link.receive():
            pass
        if self._links.get(address) is link:
            del self._links[address]

    def close(self) -> None:
        for link in self._links.values():
            link.close()
