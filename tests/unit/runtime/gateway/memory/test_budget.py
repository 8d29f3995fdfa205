"""The accounting of the memory budget. `tests/integration/memory` checks it against a real limit."""

import asyncio
import random
import time

import pytest

from omnistage_api.contract import gateway_memory
from omnistage_runtime import bulk
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.gateway.memory import budget, heap, spool
from tests.doubles import pictures
from tests.support.runtime import either_gateway, payloads
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.waits import until, with_timeout

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture
def set_budget(monkeypatch):
    """Return a function that sets the size of the next budget. The test's own process is not measured."""

    def set_size(size):
        monkeypatch.setattr(heap.HeapMonitor, "uncounted", lambda *_: 0)
        monkeypatch.setattr(budget, "_MIN_BUDGET_BYTES", 0)
        monkeypatch.setenv(gateway_memory.LIMIT_VARIABLE, str(gateway_memory.PROCESS_BYTES + size))

    return set_size


async def held(gateway):
    return metric(await (await gateway.http.get("/metrics")).text(), "omnistage_gateway_held_bytes")


async def test_bodies_share_one_budget_in_which_small_ones_still_fit(start_gateway, set_budget, monkeypatch):
    monkeypatch.setattr(budget, "SMALL_BYTES", 650 * KIB)
    set_budget(1675 * KIB)
    gateway = await start_gateway()
    before = await held(gateway)

    async def has_body():
        return await held(gateway) >= before + 680 * KIB

    async with gateway.connection() as (_, large):
        large.write(either_gateway.request_head(600 * KIB) + b" " * 590 * KIB)
        await until(has_body)
        async with gateway.connection() as (reader, writer):
            writer.write(either_gateway.request_head(600 * KIB))
            assert b" 429 " in await with_timeout(reader.readline())
        assert (await gateway.ask()).status == 200
    await gateway.has_open(0)
    assert await held(gateway) == before


def test_large_requests_leave_a_fifth_of_the_budget_to_small_ones(set_budget):
    set_budget(100 * MIB)
    shared = budget.MemoryBudget()
    with shared.track_request():
        budget.reserve(80 * MIB - budget.REQUEST_BYTES)
        with shared.track_request():
            budget.reserve(MIB)
            with pytest.raises(BusyError):
                budget.reserve(4 * MIB)


def test_a_request_that_could_never_fit_gets_a_413_that_names_the_remedy(set_budget):
    set_budget(100 * MIB)
    with (
        budget.MemoryBudget().track_request(),
        pytest.raises(RequestError, match=r"80 MiB.*gateway\.resources") as raised,
    ):
        budget.reserve(80 * MIB)
    assert raised.value.status == 413


def test_what_is_released_can_be_held_again(set_budget):
    set_budget(100 * MIB)
    shared = budget.MemoryBudget()
    with shared.track_request():
        with budget.reserved(70 * MIB), shared.track_request(), pytest.raises(BusyError):
            budget.reserve(70 * MIB)
        budget.reserve(70 * MIB)


def test_a_request_is_not_admitted_when_not_even_its_fixed_cost_fits(set_budget):
    set_budget(MIB)
    shared = budget.MemoryBudget()
    with shared.track_request():
        budget.reserve(MIB - budget.REQUEST_BYTES)
        with pytest.raises(BusyError), shared.track_request():
            pass
    with shared.track_request():
        budget.reserve(MIB // 2)


@pytest.mark.parametrize("start_gateway", ["native"], indirect=True)
async def test_a_stream_whose_journal_finds_no_memory_continues_without_it(start_gateway, set_budget):
    set_budget(MIB)
    gateway = await start_gateway()
    before = await held(gateway)
    words = ["w" * 100] * 1500
    request = either_gateway.chat(" ".join(["again"] * 2 + ["pause@thinker"]), stream=True)
    gateway.engine("thinker").arguments["prefix"] = " ".join(words * 2)
    heard = []
    async for chunk in await gateway.client.chat.completions.create(**request):
        heard += (chunk.choices[0].delta.content or "").split()
        if heard.count("again") == 2 and not gateway.engine("thinker").resume.is_set():
            # The journal of these words would count 600 KiB.
            assert await held(gateway) - before < 700 * KIB
            gateway.engine("thinker").resume.set()
    assert heard == [*words, *words, "again", "again", "pause@thinker"]


async def test_a_spool_gives_back_what_was_written_and_counts_only_what_is_in_memory(set_budget, monkeypatch):
    set_budget(100 * MIB)
    monkeypatch.setattr(spool, "_is_in_memory", lambda folder: False)
    content = random.Random(0).randbytes(9 * MIB)
    with budget.MemoryBudget().track_request():
        file = spool.Spool()
        for start in range(0, len(content), MIB):
            await file.append([content[start : start + MIB]])
        file.seek(4)
        file.write(b"size")
        assert b"".join([piece async for piece in file.pieces()]) == content[:4] + b"size" + content[8:]
        budget.reserve(79 * MIB)


@pytest.mark.parametrize("start_gateway", ["native"], indirect=True)
async def test_a_whole_response_beyond_the_disk_s_bound_is_rejected(start_gateway, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 64 * KIB)
    monkeypatch.setattr(budget, "DISK_BYTES", 200 * KIB)
    gateway = await start_gateway(stages=("voice",), awake=False)
    await gateway.add("voice")
    for words, status in [(100, 413), (30, 200), (30, 200)]:
        body = {"input": "a " * words, "response_format": "wav", "stream": False}
        response = await gateway.http.post("/v1/audio/speech", json=body)
        assert response.status == status
        content = await response.read()
    assert len(payloads.samples(content)[1]) == pytest.approx(30 * 2400, abs=50)


async def test_of_queued_jobs_that_cannot_all_fit_the_last_gets_the_memory_of_the_others(set_budget):
    set_budget(100 * MIB)
    shared = budget.MemoryBudget()

    async def request():
        with shared.track_request():
            budget.reserve(25 * MIB)
            await asyncio.sleep(0)
            await bulk.run(budget.reserve, 50 * MIB, size=0)

    outcomes = asyncio.gather(*(request() for _ in range(3)), return_exceptions=True)
    for _ in range(2):
        await asyncio.sleep(0)
    time.sleep(0.1)  # noqa: ASYNC251 (the thread gets ahead of a busy event loop)
    assert [type(outcome) for outcome in await outcomes] == [BusyError, BusyError, type(None)]


async def test_an_image_that_a_stage_has_begun_is_not_lost_when_the_budget_fills(serve, set_budget):
    set_budget(35 * MIB)
    pipeline = await serve(pictures.manifest("image"))
    body = {"prompt": "pause@painter", "size": "1024x1024", "stream": True}
    async with pipeline.http.stream("POST", "/v1/images/generations", json=body) as admitted:
        await until(lambda: pipeline.active() == {"painter"})
        async with pipeline.http.stream("POST", "/v1/images/generations", json=body) as second:
            assert second.status_code == 429
        pipeline.engine("painter").resume.set()
        assert b"image_generation.completed" in await admitted.aread()
