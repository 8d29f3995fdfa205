"""A stage's connections to downstream replicas. Each is opened on first use, and shared by all requests."""

import asyncio
from typing import NamedTuple

from omnistage_api import wiring
from omnistage_runtime.connectors import endpoints, handshake, messages, streams
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.processors import Model


class DownstreamReplica(NamedTuple):
    """An open connection to a downstream replica, and the model that the replica runs."""

    connection: Connection
    model: Model


class DownstreamPool:
    """The connections to downstream replicas, by stage and address."""

    def __init__(
        self, graph: wiring.Graph, stage_id: int, membership: handshake.Membership, tasks: asyncio.TaskGroup
    ) -> None:
        self._graph = graph
        self._stage_id = stage_id
        self._membership = membership
        self._tasks = tasks
        # Each future's result is the replica, or why the connection failed.
        self._replicas: dict[tuple[int, Address], asyncio.Future[DownstreamReplica | str]] = {}
        self._readers: set[asyncio.Task[None]] = set()

    async def connect(self, stage_id: int, address: Address) -> DownstreamReplica:
        """Return the replica at `address`, or raise ConnectionLostError.

        Concurrent requests share one dial, which continues if the request that began it is aborted.
        """
        if (stage_id, address) not in self._replicas:
            self._replicas[stage_id, address] = asyncio.get_running_loop().create_future()
            reader = self._tasks.create_task(self._open_and_read(stage_id, address))
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)
        found = await asyncio.shield(self._replicas[stage_id, address])
        if isinstance(found, str):
            raise streams.ConnectionLostError(
                f"The stage {self._graph.stages[stage_id].model_stage} {found}.", stage_id
            )
        return found

    def close(self) -> None:
        for reader in self._readers:
            reader.cancel()

    async def _open_and_read(self, stage_id: int, address: Address) -> None:
        """Open the connection, and read it until it closes. Reading it is how the senders receive credit."""
        stage = self._graph.stages[stage_id]
        outcome = self._replicas[stage_id, address]
        cause = "closed the connection"
        try:
            connection = await endpoints.dial(
                address, self._membership, stage_id, stage.connector(self._stage_id)
            )
            try:
                connection.send(messages.GetStageInfo())
                async for frame in connection.receive():
                    if isinstance(frame.message, messages.StageInfo) and not outcome.done():
                        model = Model(stage, frame.message.model_config)
                        outcome.set_result(DownstreamReplica(connection, model))
            finally:
                connection.close()
        except OSError as error:
            cause = f"cannot be reached: {str(error).rstrip('.') or type(error).__name__}"
        finally:
            del self._replicas[stage_id, address]
            if not outcome.done():
                outcome.set_result(cause)
