"""The replicas of each stage, with an open connection to each. Discovery supplies their addresses."""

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

_RECONNECT_SECONDS = 0.5

# A stage's id, and the address at which one of its replicas listens.
_ReplicaKey = tuple[int, messages.Address]


class ReplicaPool:
    """The replicas that a gateway knows, its connections to them, and load balancing among them."""

    def __init__(
        self, graph: wiring.Graph, membership: handshake.Membership, wake_seconds: float | None = None
    ) -> None:
        self.graph = graph
        self.membership = membership
        self.activator = Activator(wake_seconds)
        self.asleep = False
        """Whether some stage has been scaled to zero for being idle."""
        self.listed: list[StageEndpoint] = []
        """Every endpoint that discovery has found, whether or not it is ready."""
        self.has_been_ready = asyncio.Event()
        """Is set once all stages have a replica at the same time, or the pipeline is asleep. It stays set."""
        self._known: dict[_ReplicaKey, StageReplica] = {}
        self._connection_tasks: dict[_ReplicaKey, asyncio.Task[None]] = {}
        self._tasks = asyncio.TaskGroup()

    @contextlib.asynccontextmanager
    async def connecting(self) -> AsyncIterator[None]:
        """Keep connections open while the block runs."""
        async with self._tasks:
            try:
                yield
            finally:
                self._forget(list(self._known))

    def update(self, found: Iterable[StageEndpoint], asleep: bool = False) -> None:
        """Replace the known replicas. A replica that is listed but not ready keeps its requests."""
        self.listed = list(found)
        self.asleep = asleep
        readiness = {
            (endpoint.stage_id, endpoint.address): endpoint.ready
            for endpoint in self.listed
            if not endpoint.revision
        }
        self._forget(self._known.keys() - readiness.keys())
        for key, ready in readiness.items():
            if key not in self._known and ready:
                replica = StageReplica(*key)
                self._known[key] = replica
                self._connection_tasks[key] = self._tasks.create_task(self._keep_connected(replica))
            if key in self._known:
                self._set_ready(self._known[key], ready)
        self._on_change()

    def usable(self, stage_id: int) -> list[StageReplica]:
        """Return the replicas of a stage that can take a request.

        Those that have missed heartbeats are returned only if there are no others. They may be frozen, or
        only busy.
        """
        responsive = []
        unresponsive = []
        for replica in self._known.values():
            if replica.stage_id != stage_id or not replica.ready or not replica.info:
                continue
            if not replica.connection or replica.connection.closed:
                continue
            if replica.connection.is_unresponsive:
                unresponsive.append(replica)
            else:
                responsive.append(replica)
        return responsive or unresponsive

    def has_or_expects_replica(self, stage_id: int) -> bool:
        """Return whether the stage has a usable replica, or may get one during `wait_for`."""
        return (
            bool(self.usable(stage_id))
            or self._is_connecting(stage_id)
            or self.activator.wake_seconds is not None
        )

    async def wait_for(self, stage_ids: Collection[int]) -> None:
        """Wait until each of these stages has a replica, if one is expected. Raises UnavailableError."""
        if not self._missing(stage_ids):
            return
        await self.activator.wait_for_wake(stage_ids, lambda: not self._missing(stage_ids))
        await self.wait_for_connections(stage_ids)
        if missing := self._missing(stage_ids):
            raise self._unavailable(missing[0])

    async def wait_for_connections(self, stage_ids: Collection[int]) -> None:
        """Wait briefly while any of these stages has no usable replica, but has one that is connecting."""
        await self.activator.wait_briefly(lambda: not any(map(self._is_connecting, self._missing(stage_ids))))

    def wanted_stages(self) -> list[int]:
        """Return the stages that have no replica and that requests are waiting for."""
        return self.activator.wanted_stages(self._missing(range(len(self.graph.stages))))

    async def faults(self) -> dict[int, StageFault]:
        """Return the cause for each stage that has no usable replica."""
        return {stage_id: self._fault(stage_id) for stage_id in self._missing(range(len(self.graph.stages)))}

    def counts(self) -> dict[str, int]:
        """Return the number of usable replicas of each stage, by the stage's name."""
        return {stage.model_stage: len(self.usable(stage.stage_id)) for stage in self.graph.stages}

    def pick(
        self, stage_id: int, avoid: Collection[StageReplica] = (), preferred_hosts: Collection[str] = ()
    ) -> StageReplica:
        """Return the best replica of a stage for a new request. Raises UnavailableError.

        The order of preference is: not in `avoid`, on one of `preferred_hosts`, and with the fewest requests.
        Ties go round-robin. Otherwise every gateway would choose the oldest replica, and a new one would stay
        idle.
        """
        usable = self.usable(stage_id)
        if not usable:
            raise self._unavailable(stage_id)
        chosen = min(
            usable,
            key=lambda replica: (
                replica in avoid,
                replica.address.host not in preferred_hosts,
                len(replica.requests),
                replica.last_chosen_at,
            ),
        )
        chosen.last_chosen_at = time.monotonic()
        return chosen

    def _missing(self, stage_ids: Iterable[int]) -> list[int]:
        return [stage_id for stage_id in stage_ids if not self.usable(stage_id)]

    def _fault(self, stage_id: int) -> StageFault:
        listed = self._ready_replicas(stage_id)
        if not listed:
            return "not_listed"
        return "token_mismatch" if any(replica.token_mismatch for replica in listed) else "no_connection"

    def _is_connecting(self, stage_id: int) -> bool:
        """Return whether the stage has a ready replica to which a connection can be expected."""
        return any(
            not (replica.draining or replica.unreachable) for replica in self._ready_replicas(stage_id)
        )

    def _ready_replicas(self, stage_id: int) -> list[StageReplica]:
        return [replica for replica in self._known.values() if replica.stage_id == stage_id and replica.ready]

    def _unavailable(self, stage_id: int) -> UnavailableError:
        advice = "" if self.activator.wake_seconds is None else " It may still be waking; try again shortly."
        name = self.graph.stages[stage_id].model_stage
        return UnavailableError(f"The stage {name} has no ready replica.{advice}")

    def _set_ready(self, replica: StageReplica, ready: bool) -> None:
        if ready and not replica.ready and not replica.info:
            replica.draining = False
            replica.unreachable = False
        replica.ready = ready

    def _forget(self, keys: Iterable[_ReplicaKey]) -> None:
        for key in keys:
            del self._known[key]
            self._connection_tasks.pop(key).cancel()

    def _on_change(self) -> None:
        if self.asleep or all(self.counts().values()):
            self.has_been_ready.set()
        self.activator.notify_change()

    async def _keep_connected(self, replica: StageReplica) -> None:
        last_error = ""
        while True:
            try:
                connection = await replica.dial(self.membership)
            except OSError as error:
                if replica.ready and repr(error) != last_error:
                    last_error = repr(error)
                    logger.warning(
                        "Cannot connect to stage %d at %s: %r", replica.stage_id, replica.address, error
                    )
            else:
                last_error = ""
                connection.send(messages.GetStageInfo())
                await replica.read(connection, self._on_change)
            self._on_change()
            await asyncio.sleep(_RECONNECT_SECONDS)
