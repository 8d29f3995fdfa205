"""The replicas of each stage, with a standing link to each. Where they are is discovery's job."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Collection, Iterable

from omnistage_api import wiring
from omnistage_api.contract.load import StageFault
from omnistage_runtime.connectors import handshake, messages
from omnistage_runtime.errors import UnavailableError
from omnistage_runtime.gateway.common.activator import Activator
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from omnistage_runtime.stage_client.replica import StageReplica

logger = logging.getLogger(__name__)

_REDIAL_SECONDS = 0.5


class ReplicaPool:
    """The replicas that a gateway knows, its links to them, and the choice among them."""

    def __init__(
        self, graph: wiring.Graph, membership: handshake.Membership, wake_seconds: float | None = None
    ) -> None:
        self.graph, self.membership, self.activator = graph, membership, Activator(wake_seconds)
        self.asleep = False
        """Whether some stage has been scaled to zero for being idle."""
        self.listed: list[StageEndpoint] = []
        """All that discovery has found, ready or not."""
        self.has_been_ready = asyncio.Event()
        """Set for good once every stage has had a replica at the same time, or the pipeline sleeps."""
        self._known: dict[tuple[int, messages.Address], tuple[StageReplica, asyncio.Task[None]]] = {}
        self._tasks = asyncio.TaskGroup()

    @contextlib.asynccontextmanager
    async def connecting(self) -> AsyncIterator[None]:
        """Keep links open while the block runs."""
        async with self._tasks:
            try:
                yield
            finally:
                self._forget(list(self._known))

    def update(self, found: Iterable[StageEndpoint], asleep: bool = False) -> None:
        """Make these the known replicas. One that is listed but not ready keeps its requests."""
        self.listed, self.asleep = list(found), asleep
        listed = {(each.stage_id, each.address): each.ready for each in self.listed if not each.revision}
        self._forget(self._known.keys() - listed.keys())
        for key, ready in listed.items():
            if key not in self._known and ready:
                replica = StageReplica(*key)
                self._known[key] = replica, self._tasks.create_task(self._keep_linked(replica))
            if key in self._known:
                self._mark(self._known[key][0], ready)
        self._note_change()

    def usable(self, stage_id: int) -> list[StageReplica]:
        """One whose link has gone quiet is the last resort: it may be frozen, or only busy."""
        links = {
            replica: replica.connection
            for replica, _ in self._known.values()
            if replica.stage_id == stage_id and replica.ready and replica.info
            if replica.connection and not replica.connection.closed
        }
        return [replica for replica, connection in links.items() if not connection.is_unresponsive] or list(
            links
        )

    def expects(self, stage_id: int) -> bool:
        """Whether the stage has a replica, or `wait_for` may get it one."""
        return (
            bool(self.usable(stage_id))
            or self._is_coming(stage_id)
            or self.activator.wake_seconds is not None
        )

    async def wait_for(self, stage_ids: Collection[int]) -> None:
        """Wait, where that is of use, until each of these stages has a replica. Raises UnavailableError."""
        if not self._missing(stage_ids):
            return
        await self.activator.wait_for_wake(stage_ids, lambda: not self._missing(stage_ids))
        await self.wait_for_connections(stage_ids)
        if missing := self._missing(stage_ids):
            raise self._unavailable(missing[0])

    async def wait_for_connections(self, stage_ids: Collection[int]) -> None:
        """Wait a moment, while one of these stages has no replica but one whose link is being made."""
        await self.activator.wait_briefly(lambda: not any(map(self._is_coming, self._missing(stage_ids))))

    def wanted(self) -> list[int]:
        return self.activator.wanted(self._missing(range(len(self.graph.stages))))

    async def faults(self) -> dict[int, StageFault]:
        """Return the cause for each stage that has no usable replica."""
        return {stage_id: self._fault(stage_id) for stage_id in self._missing(range(len(self.graph.stages)))}

    def counts(self) -> dict[str, int]:
        return {stage.model_stage: len(self.usable(stage.stage_id)) for stage in self.graph.stages}

    def pick(
        self, stage_id: int, avoid: Collection[StageReplica] = (), beside: Collection[str] = ()
    ) -> StageReplica:
        """For choice, a replica that is not to be avoided; then one on these hosts; then the least busy.

        Equals take turns. Otherwise every gateway would favour the oldest, and a new one would stand idle.
        """
        if not (usable := self.usable(stage_id)):
            raise self._unavailable(stage_id)
        chosen = min(
            usable,
            key=lambda each: (
                each in avoid,
                each.address.host not in beside,
                len(each.requests),
                each.last_chosen_at,
            ),
        )
        chosen.last_chosen_at = time.monotonic()
        return chosen

    def _missing(self, stage_ids: Iterable[int]) -> list[int]:
        return [each for each in stage_ids if not self.usable(each)]

    def _fault(self, stage_id: int) -> StageFault:
        known = (replica for replica, _ in self._known.values())
        listed = [replica for replica in known if replica.stage_id == stage_id and replica.ready]
        if not listed:
            return "not_listed"
        return "token_mismatch" if any(replica.token_mismatch for replica in listed) else "no_connection"

    def _is_coming(self, stage_id: int) -> bool:
        return any(
            each.stage_id == stage_id and each.ready and not (each.draining or each.unreachable)
            for each, _ in self._known.values()
        )

    def _unavailable(self, stage_id: int) -> UnavailableError:
        advice = "" if self.activator.wake_seconds is None else " It may still be waking; try again shortly."
        name = self.graph.stages[stage_id].model_stage
        return UnavailableError(f"The stage {name} has no ready replica.{advice}")

    def _mark(self, replica: StageReplica, ready: bool) -> None:
        if ready and not replica.ready and not replica.info:
            replica.draining = replica.unreachable = False
        replica.ready = ready

    def _forget(self, keys: Iterable[tuple[int, messages.Address]]) -> None:
        for key in keys:
            _, linking = self._known.pop(key)
            linking.cancel()

    def _note_change(self) -> None:
        if self.asleep or all(self.counts().values()):
            self.has_been_ready.set()
        self.activator.notify_change()

    async def _keep_linked(self, replica: StageReplica) -> None:
        complaint = ""
        while True:
            try:
                connection = await replica.dial(self.membership)
            except OSError as error:
                if replica.ready and repr(error) != complaint:
                    complaint = repr(error)
                    logger.warning(
                        "Cannot link to stage %d at %s: %r", replica.stage_id, replica.address, error
                    )
            else:
                complaint = ""
                connection.send(messages.GetStageInfo())
                await replica.read(connection, self._note_change)
            self._note_change()
            await asyncio.sleep(_REDIAL_SECONDS)
