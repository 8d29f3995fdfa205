"""A stage's links to the replicas that it feeds, opened on first use and shared by all requests."""

import asyncio
from typing import NamedTuple

from omnistage_api import wiring
from omnistage_runtime.connectors import endpoints, handshake, messages, streams
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.processors import Model


class DownstreamReplica(NamedTuple):
    """An open link to a replica that this stage feeds, and the model that it runs."""

    connection: Connection
    model: Model


class DownstreamPool:
    """The links to the replicas that this stage feeds, by stage and address."""

    def __init__(
        self, graph: wiring.Graph, stage_id: int, membership: handshake.Membership, tasks: asyncio.TaskGroup
    ) -> None:
        self._graph, self._stage_id, self._membership, self._tasks = graph, stage_id, membership, tasks
        self._known: dict[tuple[int, Address], asyncio.Future[DownstreamReplica | str]] = {}
        self._keepers: set[asyncio.Task[None]] = set()

    async def reach(self, stage_id: int, address: Address) -> DownstreamReplica:
        """Requests share one attempt, which goes on if the request that began it is aborted."""
        if (stage_id, address) not in self._known:
            self._known[stage_id, address] = asyncio.get_running_loop().create_future()
            keeper = self._tasks.create_task(self._keep(stage_id, address))
            self._keepers.add(keeper)
            keeper.add_done_callback(self._keepers.discard)
        found = await asyncio.shield(self._known[stage_id, address])
        if isinstance(found, str):
            raise streams.ConnectionLostError(
                f"The stage {self._graph.stages[stage_id].model_stage} {found}.", stage_id
            )
        return found

    def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()

    async def _keep(self, stage_id: int, address: Address) -> None:
        """Open the link, and read it until it closes: credits arrive only on a link that is read."""
        stage, outcome = self._graph.stages[stage_id], self._known[stage_id, address]
        cause = "hung up"
        try:
            connection = await endpoints.dial(
                address, self._membership, stage_id, stage.connector(self._stage_id)
            )
            try:
                connection.send(messages.GetStageInfo())
                async for frame in connection.receive():
                    if isinstance(profile := frame.message, messages.StageInfo) and not outcome.done():
                        outcome.set_result(DownstreamReplica(connection, Model(stage, profile.model_config)))
            finally:
                connection.close()
        except OSError as error:
            cause = f"cannot be reached: {str(error).rstrip('.') or type(error).__name__}"
        finally:
            del self._known[stage_id, address]
            if not outcome.done():
                outcome.set_result(cause)
