"""Which requests and videos the head counts as open."""

import asyncio
from types import SimpleNamespace

import pytest

from omnistage_runtime.vllm_omni.launcher.cell_load import CellLoadAggregator
from omnistage_runtime.vllm_omni.plugin.middleware import api_counters, request_tracking


async def test_a_session_or_a_slow_client_does_not_count_as_awaiting_output(monkeypatch):
    class AsyncOmni:
        _get_unique_request_id = staticmethod(str)

        async def generate(self, prompt):
            yield counts.awaiting_output

    async def session():
        yield "more"

    counts = api_counters.ApiCounters()
    monkeypatch.setitem(
        request_tracking.sys.modules, "vllm_omni.entrypoints.async_omni", SimpleNamespace(AsyncOmni=AsyncOmni)
    )
    request_tracking._hook_generation(counts)
    assert [(inside, counts.awaiting_output) async for inside in AsyncOmni().generate("Hello")] == [(1, 0)]
    assert [inside async for inside in AsyncOmni().generate(prompt=session())] == [0]


@pytest.mark.parametrize(
    ("status", "path", "answer", "leaves", "kept"),
    [
        ("completed", "/content", 200, False, 0),
        ("completed", "/content", 200, True, 1),
        ("completed", "/content", 206, False, 1),
        ("completed", "", 200, False, 1),
        ("failed", "", 200, False, 0),
    ],
)
async def test_a_video_is_kept_until_a_client_has_all_of_it_or_its_failure(
    monkeypatch, status, path, answer, leaves, kept
):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": answer})
        await send({"type": "http.response.body"})

    async def receive():
        return {"type": "http.disconnect" if leaves else "http.request"}

    counts, job = (
        api_counters.ApiCounters(),
        SimpleNamespace(status=SimpleNamespace(value=status), completed_at=10),
    )
    monkeypatch.setattr(api_counters, "video_jobs", lambda: {"v": job})
    monkeypatch.setattr(request_tracking, "_start_counting", lambda: counts)
    scope = {"type": "http", "method": "GET", "path": f"/v1/videos/v{path}", "headers": []}
    await request_tracking.RequestTracking(app)(scope, receive, lambda _: asyncio.sleep(0))
    assert (
        counts.read(20).pending_videos,
        counts.read(20).open_requests,
        counts.read(1e6).pending_videos,
    ) == (kept, kept, 0)


@pytest.mark.parametrize(
    ("scope", "retained"),
    [
        ({"type": "websocket", "path": "/v1/realtime"}, 1),
        ({"type": "http", "method": "POST", "path": "/v1/videos/sync"}, 1),
        ({"type": "http", "method": "POST", "path": "/v1/audio/speech"}, 0),
    ],
    ids=["a session", "a video", "a stream"],
)
async def test_an_open_session_or_video_is_retained_work_and_a_stream_is_not(monkeypatch, scope, retained):
    counts = api_counters.ApiCounters()
    reported = []

    async def report(*_):
        reported.append(CellLoadAggregator(1).load(1, counts.read(0)).retained)

    monkeypatch.setattr(request_tracking, "_start_counting", lambda: counts)
    await request_tracking.RequestTracking(report)(scope | {"headers": []}, None, None)
    await report()
    assert reported == [retained, 0]
