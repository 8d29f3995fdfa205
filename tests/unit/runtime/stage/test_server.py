"""A stage's side of the protocol, with the test in the gateway's place."""

import contextlib
from unittest.mock import ANY

import pytest

from omnistage_api import wiring
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import endpoints, messages
from omnistage_runtime.connectors.messages import GATEWAY, AttemptId

pytestmark = pytest.mark.timeout(60)

FIRST, SECOND, OTHER = AttemptId("a", 1), AttemptId("a", 2), AttemptId("b", 1)


class Peer:
    def __init__(self, connection, engine):
        self.send, self.engine, self._frames = connection.send, engine, connection.receive()

    async def next(self):
        return (await anext(self._frames)).message

    async def announce(self, attempt_id):
        self.send(messages.Announce(attempt_id, {}, [GATEWAY], {}, emit=True))
        assert await self.next() == messages.Accepted(attempt_id, 0)


@pytest.fixture
async def peer(start, membership):
    (stage,) = (await start(("ear",))).stages["ear"]
    with contextlib.closing(
        await endpoints.dial(stage.endpoint.address, membership, 0, wiring.EdgeConnector())
    ) as connection:
        yield Peer(connection, stage.engine)


async def test_an_engine_that_ignores_its_input_still_waits_until_every_stage_has_accepted(peer):
    async def eager(params, inputs):
        yield Chunk("unasked")

    peer.engine.generate = eager
    await peer.announce(FIRST)
    await peer.announce(OTHER)
    peer.send(messages.End(FIRST, GATEWAY, 0))
    assert await peer.next() == messages.Data(FIRST, 0, 0, "unasked", {})
    assert await peer.next() == messages.End(FIRST, 0, 1, ANY)


async def test_a_later_attempt_fences_off_the_earlier_one(peer):
    await peer.announce(FIRST)
    await peer.announce(SECOND)
    peer.send(messages.Announce(FIRST, {}, [GATEWAY], {}, emit=True))
    peer.send(messages.Data(FIRST, GATEWAY, 0, "stale", {}))
    peer.send(messages.Abort(FIRST))
    peer.send(messages.End(SECOND, GATEWAY, 0))
    assert await peer.next() == messages.End(SECOND, 0, 0, ANY)


async def test_a_request_that_poses_as_a_warm_up_is_rejected(peer):
    peer.send(messages.Announce(AttemptId("_warmup_0", 1), {}, [GATEWAY], {}, emit=True))
    assert (await peer.next()).message == "This request id is reserved for warm-up requests."
    assert peer.engine.admitted == []
