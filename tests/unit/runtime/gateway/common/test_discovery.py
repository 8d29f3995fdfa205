"""Watching EndpointSlices: broken watches, deleted slices, and the label for scale to zero."""

import asyncio
import contextlib
import json

import aiohttp
import pytest
from aiohttp import test_utils, web

from omnistage_api import wiring
from omnistage_runtime.gateway.common import discovery, endpoint_slices
from tests.support.gateway.endpoint_slices import pod, stage_replicas
from tests.support.runtime.waits import cancel, until, with_timeout


def test_only_the_gateway_s_own_revision_can_put_it_to_sleep():
    old = {"metadata": {"labels": {endpoint_slices.SERVICE_LABEL: "old", wiring.ASLEEP_LABEL: "true"}}}
    new = {"metadata": {"labels": {endpoint_slices.SERVICE_LABEL: "new"}}}
    assert [endpoint_slices.is_asleep([old, new], service) for service in ("old", "new")] == [True, False]


def named(name):
    return {"metadata": {"name": name}}


async def expire(request, watch):
    await watch.write(json.dumps({"type": "ERROR", "object": {"code": 410}}).encode() + b"\n")


async def restart(request, watch):
    await watch.write(b'{"type": "ADD')
    request.transport.abort()


async def stall(request, watch):
    await asyncio.Future()


@pytest.mark.parametrize("failure", [expire, restart, stall])
async def test_what_a_broken_watch_missed_is_found_and_nothing_is_forgotten_meanwhile(monkeypatch, failure):
    monkeypatch.setattr(discovery, "RETRY_SECONDS", 0.01)
    loop, skipped = asyncio.get_running_loop(), 0
    monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + skipped)
    listings, updates, heard = [["a"], None], asyncio.Queue(), asyncio.Event()

    async def api_server(request):
        if "watch" in request.query:
            await (watch := web.StreamResponse()).prepare(request)
            await watch.write(json.dumps({"type": "ADDED", "object": named("b")}).encode() + b"\n")
            await heard.wait()
            await failure(request, watch)
            return watch
        if not (listed := listings.pop(0) if listings else ["c"]):
            raise web.HTTPServiceUnavailable
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": [*map(named, listed)]})

    (app := web.Application()).router.add_get("/", api_server)
    async with test_utils.TestServer(app) as server:
        watcher = discovery.EndpointSliceWatcher(server.make_url("/"), aiohttp.ClientSession)
        following = asyncio.create_task(watcher.follow(updates.put_nowait))
        assert [await with_timeout(updates.get()) for _ in range(2)] == [
            [named("a")],
            [named("a"), named("b")],
        ]
        heard.set()
        skipped = (failure is stall) * (discovery.WATCH_SECONDS + discovery.OVERDUE_SECONDS)
        assert await with_timeout(updates.get()) == [named("c")]
        await cancel(following)


class ApiServer:
    """Lists no slices, and then sends each watch the events that a test puts in the queue."""

    def __init__(self):
        self.events, self.statuses = asyncio.Queue(), {}

    async def respond(self, request):
        verb = "watch" if "watch" in request.query else "list"
        if verb in self.statuses:
            return web.Response(status=self.statuses[verb])
        if verb == "list":
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
        await (watch := web.StreamResponse()).prepare(request)
        while True:
            kind, body = await self.events.get()
            await watch.write(json.dumps({"type": kind, "object": body}).encode() + b"\n")

    @contextlib.asynccontextmanager
    async def watched(self, update):
        (app := web.Application()).router.add_get("/", self.respond)
        async with test_utils.TestServer(app) as server:
            watcher = discovery.EndpointSliceWatcher(server.make_url("/"), aiohttp.ClientSession)
            following = asyncio.create_task(watcher.follow(update))
            yield watcher
            await cancel(following)


@pytest.mark.parametrize(
    ("verb", "status", "fault"),
    [("list", 401, "unauthorized"), ("watch", 403, "forbidden"), ("list", 503, "no_response")],
)
async def test_a_failure_is_reported_with_its_cause_until_a_watch_opens(monkeypatch, verb, status, fault):
    monkeypatch.setattr(discovery, "RETRY_SECONDS", 0.01)
    api = ApiServer()
    api.statuses[verb] = status
    async with api.watched(lambda _: None) as watcher:
        await until(lambda: watcher.failure() and watcher.failure().seconds > 5 * discovery.RETRY_SECONDS)
        assert watcher.failure().fault == fault
        api.statuses.clear()
        await until(lambda: watcher.failure() is None)


def endpoint_slice(name, *pods):
    metadata = {"name": name, "labels": {endpoint_slices.SERVICE_LABEL: "stages"}}
    return {"metadata": metadata, "ports": [{"name": "link-0", "port": 9000}], "endpoints": list(pods)}


async def test_the_ready_pods_of_a_deleted_slice_stay_until_they_are_listed_again_or_time_is_up(monkeypatch):
    loop, skipped = asyncio.get_running_loop(), 0
    monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + skipped)
    api, updates = ApiServer(), asyncio.Queue()

    async def after(kind, body):
        api.events.put_nowait((kind, body))
        return {address: ready for _, address, _, ready in stage_replicas(*await with_timeout(updates.get()))}

    async with api.watched(updates.put_nowait):
        await with_timeout(updates.get())
        old = endpoint_slice("old", pod("a"), pod("b"), pod("c", ready=False))
        assert await after("ADDED", old) == {"a": True, "b": True, "c": False}
        assert await after("DELETED", old) == {"a": True, "b": True}
        assert await after("ADDED", endpoint_slice("new", pod("a", ready=False))) == {"a": False, "b": True}
        assert await after("MODIFIED", endpoint_slice("new")) == {"b": True}
        skipped = discovery.RETAIN_SECONDS
        assert stage_replicas(*await with_timeout(updates.get())) == []
