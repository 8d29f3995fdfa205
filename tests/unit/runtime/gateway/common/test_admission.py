"""Admission control under overload: slots, memory, slow uploads and full cells."""

import asyncio
import contextlib
import json

import openai
import pytest
from aiohttp import test_utils, web

from omnistage_api.contract.cell_routes import LoadKind
from omnistage_api.contract.load import StageLoad
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import slow_uploads
from omnistage_runtime.gateway.proxy import capacity, load_polling
from tests.support.runtime import either_gateway
from tests.support.runtime.fake_heads import delta
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.payloads import audio_part, silence, user_messages
from tests.support.runtime.waits import until, with_timeout

pytestmark = [pytest.mark.processes, pytest.mark.timeout(60)]

KIB = 1 << 10


async def words(chunks):
    return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


async def held(gateway):
    return metric(await (await gateway.http.get("/metrics")).text(), "omnistage_gateway_held_bytes")


async def test_beyond_its_slots_a_gateway_says_429_and_what_it_admitted_continues(start_gateway):
    gateway = await start_gateway(max_requests=2)
    streams = [await gateway.stream() for _ in range(2)]
    flood = [gateway.client.chat.completions.create(**either_gateway.chat()) for _ in range(18)]
    refusals = await with_timeout(asyncio.gather(*flood, return_exceptions=True))
    assert {(type(error), error.code, error.response.headers["Retry-After"]) for error in refusals} == {
        (openai.RateLimitError, "overloaded", "1")
    }
    async with gateway.connection() as (reader, writer):
        writer.write(either_gateway.request_head(1 << 20))
        assert b" 429 " in await with_timeout(reader.readline())
    assert {(await gateway.http.get(path)).status for path in ("/health", "/metrics", "/v1/models")} == {200}
    for chunks, finish in streams:
        finish()
        assert "two" in await words(chunks)
    await gateway.has_open(0)
    assert (await gateway.ask()).status == 200


@pytest.mark.parametrize("start_gateway", ["native"], indirect=True)
async def test_audio_counts_as_it_is_once_decoded(start_gateway):
    gateway = await start_gateway(stages=("ear", "thinker"))
    await gateway.add("ear")
    request = either_gateway.chat(stream=True)
    request["messages"] = user_messages(
        [audio_part(silence(4, rate=1000)), {"type": "text", "text": " a pause@thinker"}]
    )
    before = await held(gateway)
    async with await gateway.client.chat.completions.create(**request):
        assert await held(gateway) - before > 4 * 16_000 * 4 > 10 * len(json.dumps(request))


@pytest.mark.parametrize("length", [100, 10 << 20], ids=["small", "large"])
async def test_an_upload_that_stalls_loses_its_slot(start_gateway, monkeypatch, length):
    monkeypatch.setattr(slow_uploads, "PAUSE_SECONDS", 0.05)
    gateway = await start_gateway(max_requests=1)
    async with gateway.connection() as (reader, writer):
        writer.write(either_gateway.request_head(length) + b"{")
        assert b" 408 " in await with_timeout(reader.readline())
        await gateway.has_open(0)


@pytest.mark.parametrize(("size", "count"), [(slow_uploads.MIN_BYTES_PER_SECOND * 20, 20), (1, 2)])
async def test_a_trickle_is_too_slow_and_the_reader_s_own_time_does_not_count(monkeypatch, size, count):
    loop, skipped, arrived = asyncio.get_running_loop(), 0, []
    monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + skipped)

    async def pieces():
        nonlocal skipped
        for _ in range(20):
            skipped += slow_uploads.PAUSE_SECONDS * 0.4
            for _ in range(3):
                await asyncio.sleep(0)
            yield bytes(size)

    with contextlib.suppress(RequestError):
        async for piece in slow_uploads.with_minimum_rate(pieces()):
            arrived.append(piece)
            skipped += 1000
    assert len(arrived) == count


def report(limit, working=0):
    totals = dict.fromkeys(("seconds", "open", "admitted", "refused", "busy_seconds", "queue_seconds"), 0)
    return StageLoad(**totals, limit=limit, working=working)


def test_a_cell_s_capacity_counts_other_gateways_but_not_our_own_ended_requests():
    cell = capacity.CellCapacity()
    cell.add_requests(4)
    cell.add_requests(-4)
    cell.update(report(4, working=4))
    assert cell.admits(LoadKind.REQUEST)
    for _ in range(2):
        cell.update(report(4, working=4))
    assert [cell.admits(work) for work in (LoadKind.REQUEST, LoadKind.JOB, LoadKind.NONE)] == [
        False,
        True,
        True,
    ]
    cell.update(report(4, working=capacity.MIN_JOBS))
    assert not cell.admits(LoadKind.JOB)


class Launcher:
    """A head's /load, which can freeze."""

    def __init__(self, limit):
        self.thawed, self._limit = asyncio.Event(), limit
        self.thawed.set()
        (app := web.Application()).router.add_get("/load", self._load)
        self.server = test_utils.TestServer(app)

    async def _load(self, request):
        await self.thawed.wait()
        return web.json_response(text=report(self._limit).model_dump_json())


@pytest.fixture
async def watched(proxy_servers, monkeypatch):
    """Two cells that take two requests each, their launchers, and a gateway that has heard of both."""
    monkeypatch.setattr(load_polling, "POLL_SECONDS", 0.01)
    cells, launchers = [await proxy_servers.cell(name) for name in "ab"], [Launcher(2), Launcher(2)]
    async with launchers[0].server, launchers[1].server:
        for cell, launcher in zip(cells, launchers, strict=True):
            cell.head = cell.head._replace(load_port=launcher.server.port)
        gateway = proxy_servers.gateway(*cells)
        await until(lambda: all(cell.has_responded for cell in gateway.pool.ready()))
        yield gateway, cells, launchers


def chatting(gateway):
    return asyncio.create_task(gateway.client.chat.completions.create(**either_gateway.chat(stream=True)))


async def test_ten_times_what_the_cells_can_serve_gets_429_and_the_rest_is_served(watched):
    gateway, cells, _ = watched
    asking = [chatting(gateway) for _ in range(40)]
    await until(lambda: sum(request.done() for request in asking) == 36)
    assert {type(request.exception()) for request in asking if request.done()} == {openai.RateLimitError}
    assert (await gateway.json("POST", "/tokenize"))[0] == 200
    admitted = [request for request in asking if not request.done()]
    for cell in cells * 2:
        (await with_timeout(cell.streams.get())).send(delta("word"), None)
    assert [await words(await request) for request in admitted] == ["word"] * 4


async def test_a_frozen_head_loses_its_requests_and_gets_no_more_until_it_responds(watched, monkeypatch):
    gateway, (a, b), (launcher, _) = watched
    begun = chatting(gateway)
    (await with_timeout(a.streams.get())).send(delta("one"))
    await gateway.json("POST", "/tokenize")
    waiting = chatting(gateway.set_heads(a, b.head._replace(ready=False)))
    await with_timeout(a.streams.get())
    gateway.set_heads(a, b)
    monkeypatch.setattr(load_polling, "TIMEOUT_SECONDS", 0.1)
    launcher.thawed.clear()
    with pytest.raises(openai.APIError, match="The cell a stopped, or ended"):
        await with_timeout(words(await begun))
    (await with_timeout(b.streams.get())).send(delta("moved"), None)
    assert await words(await waiting) == "moved"
    assert "a" not in [cell.name for cell in gateway.pool.ready()]
    launcher.thawed.set()
    await until(lambda: len(gateway.pool.ready()) == 2)
