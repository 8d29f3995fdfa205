"""Ids that say which replica holds a video, and the calls to it, so that no gateway need keep anything.

An id ends in a digest of its owner's address. That is only ever looked up among the replicas that discovery
has found, so an id cannot make the gateway dial anything else. Each errand has a link of its own, because
an owner may be draining, or of another revision, and the gateway keeps no link to those.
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
    """Ids sort by age, which orders the list across owners."""
    return f"video_{time.time_ns():016x}{secrets.token_hex(8)}.{_name(owner)}"


def new_attempt_id() -> messages.AttemptId:
    """A request may run several errands, and the stages log each under its id."""
    return messages.AttemptId(f"{current_request.get_id()}-{secrets.token_hex(4)}", 1)


def find_owner(video_id: str, replicas: ReplicaPool) -> StageEndpoint:
    if not re.fullmatch(ID_PATTERN, video_id):
        raise video_api.malformed_id_error(video_id)
    for endpoint in replicas.listed:
        if video_id.endswith(_name(endpoint.address)):
            return endpoint
    if not replicas.has_been_ready.is_set():
        raise UnavailableError("The gateway has not found every stage yet. Try again shortly.")
    raise RequestError("The replica that held this video is gone. Create it anew.", 410, code="stage_gone")


async def call_owner(
    owner: StageEndpoint, replicas: ReplicaPool, errand: messages.VideoRpc, files: Sequence[Chunk] = ()
) -> AsyncGenerator[Chunk, None]:
    """The owner's answer. Closing this early aborts the errand."""
    connection, inbox = (
        await _dial(owner, replicas),
        streams.StreamReceiver(errand.attempt_id, [owner.stage_id]),
    )
    reading = asyncio.create_task(_read(connection, inbox))
    try:
        connection.send(errand)
        attempts.send_input(connection, errand.attempt_id, files)
        async for _, chunk in inbox.chunks():
            yield chunk
    finally:
        connection.close()
        await reading


async def collect_objects(answer: AsyncGenerator[Chunk, None]) -> list[Json]:
    async with contextlib.aclosing(answer):
        return [chunk.meta async for chunk in answer]


def _name(address: messages.Address) -> str:
    return hashlib.sha256(f"{address.host} {address.port}".encode()).hexdigest()[:12]


async def _dial(owner: StageEndpoint, replicas: ReplicaPool) -> Connection:
    own = replicas.membership
    membership = dataclasses.replace(own, revision=owner.revision or own.revision)
    try:
        return await StageReplica(owner.stage_id, owner.address).dial(membership)
    except OSError:
        raise UnavailableError("A replica that holds videos cannot be reached. Try again shortly.") from None


async def _read(connection: Connection, inbox: streams.StreamReceiver) -> None:
    async for frame in connection.receive():
        match frame.message:
            case messages.Failed(_, message, status, param, code, retry_after):
                inbox.fail(RequestError(message, status, param, code, retry_after))
            case _:
                inbox.deliver(connection, frame)
    inbox.fail(UnavailableError("The replica that holds the video went away."))
