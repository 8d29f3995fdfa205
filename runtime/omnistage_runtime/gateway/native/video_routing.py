"""Finds and calls the owner of a video job, which is the replica that holds it. Gateways keep no job state.

A job's id ends in a digest of its owner's address. The digest is only compared with those of the replicas
that discovery has found, so an id cannot make the gateway connect to anything else. Each call opens its own
connection, because the pool has no connection to a draining owner, or to one of another revision.
"""

import asyncio
import contextlib
import dataclasses
import hashlib
import re
import secrets
import time
from collections.abc import AsyncGenerator, Sequence

from omnistage_api import Json
from omnistage_runtime import current_request
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams
from omnistage_runtime.connectors.connection import Connection
from omnistage_runtime.errors import RequestError, UnavailableError
from omnistage_runtime.gateway.common import video_api
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from omnistage_runtime.stage_client import attempts
from omnistage_runtime.stage_client.replica import StageReplica

ID_PATTERN = r"^video_[0-9a-f]{32}\.[0-9a-f]{12}$"


def new_id(owner: messages.Address) -> str:
    """Return the id for a new job. Ids sort by creation time, which orders the jobs of all owners."""
    return f"video_{time.time_ns():016x}{secrets.token_hex(8)}.{_digest(owner)}"


def new_attempt_id() -> messages.AttemptId:
    """Return the id for one call. A request may make several, and a stage logs each under its id."""
    return messages.AttemptId(f"{current_request.get_id()}-{secrets.token_hex(4)}", 1)


def find_owner(video_id: str, replicas: ReplicaPool) -> StageEndpoint:
    """Return the replica that holds a job. Raises a 404, a 410 or a 503 if there is none."""
    if not re.fullmatch(ID_PATTERN, video_id):
        raise video_api.malformed_id_error(video_id)
    for endpoint in replicas.listed:
        if video_id.endswith(_digest(endpoint.address)):
            return endpoint
    if not replicas.has_been_ready.is_set():
        raise UnavailableError("The gateway has not found every stage yet. Try again shortly.")
    raise RequestError("The replica that held this video is gone. Create it again.", 410, code="stage_gone")


async def call_owner(
    owner: StageEndpoint, replicas: ReplicaPool, rpc: messages.VideoRpc, files: Sequence[Chunk] = ()
) -> AsyncGenerator[Chunk, None]:
    """Send an RPC and its files to the owner, and yield the response. Closing this aborts the call."""
    connection = await _dial(owner, replicas)
    receiver = streams.StreamReceiver(rpc.attempt_id, [owner.stage_id])
    reading = asyncio.create_task(_read(connection, receiver))
    try:
        connection.send(rpc)
        attempts.send_input(connection, rpc.attempt_id, files)
        async for _, chunk in receiver.chunks():
            yield chunk
    finally:
        connection.close()
        await reading


async def collect_objects(response: AsyncGenerator[Chunk, None]) -> list[Json]:
    """Return the JSON objects in a response from `call_owner`."""
    async with contextlib.aclosing(response):
        return [chunk.meta async for chunk in response]


def _digest(address: messages.Address) -> str:
    return hashlib.sha256(f"{address.host} {address.port}".encode()).hexdigest()[:12]


async def _dial(owner: StageEndpoint, replicas: ReplicaPool) -> Connection:
    own_membership = replicas.membership
    membership = dataclasses.replace(own_membership, revision=owner.revision or own_membership.revision)
    try:
        return await StageReplica(owner.stage_id, owner.address).dial(membership)
    except OSError:
        raise UnavailableError("A replica that holds videos cannot be reached. Try again shortly.") from None


async def _read(connection: Connection, receiver: streams.StreamReceiver) -> None:
    async for frame in connection.receive():
        match frame.message:
            case messages.Failed() as failed:
                receiver.fail(
                    RequestError(
                        failed.message,
                        failed.status,
                        param=failed.param,
                        code=failed.code,
                        retry_after=failed.retry_after,
                    )
                )
            case _:
                receiver.deliver(connection, frame)
    receiver.fail(UnavailableError("The replica that holds the video has disconnected."))
