"""The replicas of each stage, with a standing link to each. Where they are is discovery's job."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Collection, Iterable
from typing import NamedTuple

from omnistage_api import wiring
from omnistage_runtime.connectors import handshake, messages
from omnistage_runtime.dispatch.replica import Replica
from omnistage_runtime.errors import UnavailableError

logger = logging.getLogger(__name__)

_REDIAL_SECONDS = 0.5


class Endpoint(NamedTuple):
    stage_id: int
    address: messages.Address
    ready: bool
    revision: str | None = None
    """Set if it is not the gateway's own. Such a replica is asked only about the videos that it holds."""


class Replicas:
    def __init__(self, graph: wiring.Graph, membership: handshake.Membership) -> None:
        self.graph, self.membership = graph, membership
        self.listed: list[Endpoint] = []
        """All that discovery has found, ready or not."""
        self.complete = asyncio.Event()
        """Set once every stage has had a replica at the same time, and never cleared."""
        self._known: dict[tuple[int, messages.Address], tuple[Replica, asyncio.Task[None]]] = {}
        self._tasks = asyncio.TaskGroup()

    @contextlib.asynccontextmanager
    async def connecting(self) -> AsyncIterator[None]:
        """Keep links open while the block runs."""
        async with self._tasks:
            try:
                yield
            finally:
                self._forget(list(self._known))

    def update(self, found: Iterable[Endpoint]) -> None:
        """Make these the known replicas. One that is listed but not ready keeps its requests."""
        self.listed = list(found)
        listed = {(each.stage_id, each.address): each.ready for each in self.listed if not each.revision}
        self._forget(self._known.keys() - listed.keys())
        for key, ready in listed.items():
            if key not in self._known and ready:
                replica = Replica(*key)
                self._known[key] = replica, self._tasks.create_task(self._keep_linked(replica))
            if key in self._known:
                self._known[key][0].ready = ready
        self._note_completion()

    def usable(self, stage_id: int) -> list[Replica]:
        return [
            replica
            for replica, _ in self._known.values()
            if replica.stage_id == stage_id and replica.ready and replica.profile
            if replica.link and not replica.link.closed
        ]

    def counts(self) -> dict[str, int]:
        return {stage.model_stage: len(self.usable(stage.stage_id)) for stage in self.graph.stages}

    def pick(self, stage_id: int, avoid: Collection[Replica] = (), beside: Collection[str] = ()) -> Replica:
        """For choice, a replica that is not to be avoided; then one on these hosts; then the least busy."""
        if not (usable := self.usable(stage_id)):
            raise UnavailableError(
                f"The stage {self.graph.stages[stage_id].model_stage} has no ready replica."
            )
        return min(
            usable,
            key=lambda each: (
                each in avoid,
                each.address.host not in beside,
                len(each.requests),
                each.last_job,
            ),
        )

    def _forget(self, keys: Iterable[tuple[int, messages.Address]]) -> None:
        for key in keys:
            self._known.pop(key)[1].cancel()

    def _note_completion(self) -> None:
        if all(self.counts().values()):
            self.complete.set()

    async def _keep_linked(self, replica: Replica) -> None:
        complaint = ""
        while True:
            try:
                link = await replica.dial(self.membership)
            except OSError as error:
                if replica.ready and repr(error) != complaint:
                    complaint = repr(error)
                    logger.warning(
                        "Cannot link to stage %d at %s: %r", replica.stage_id, replica.address, error
                    )
            else:
                complaint = ""
                link.send(messages.Inquiry())
                await replica.read(link, self._note_completion)
            await asyncio.sleep(_REDIAL_SECONDS)
