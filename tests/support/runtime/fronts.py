"""Both gateways behind one face, for the tests of what they share."""

import asyncio
import contextlib
import socket

import aiohttp

from omnistage_api.contract.load import GatewayLoad
from omnistage_runtime.gateway import server
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.native.backend import NativeBackend
from tests.support.runtime import heads, inprocess, support
from tests.support.runtime.heads import soon

CHAT = "/v1/chat/completions"


def chat(text="one", **fields):
    return {"model": "doubles", "messages": support.says(text)} | fields


class Front:
    """Each kind sets `url`, `monitor`, `client`, `http`, `holding` and `serving`."""

    async def stream(self):
        """An answer that has had its first word, and a function that lets it end."""
        request = chat("one pause@thinker two", stream=True)
        asking = asyncio.create_task(self.client.chat.completions.create(**request))
        finish = await self.begin()
        await anext(chunks := await soon(asking))
        return chunks, finish

    async def ask(self, **options):
        """One whole request, which is to be served."""
        asking = asyncio.ensure_future(self.http.post(CHAT, json=chat(stream=True), **options))
        (await self.begin())()
        await (response := await soon(asking)).read()
        return response

    async def load(self):
        async with aiohttp.request("GET", f"{self.monitor}/load") as response:
            return GatewayLoad.model_validate_json(await response.read())

    async def has_open(self, count):
        async def reached():
            return (await self.load()).open == count

        await support.until(reached)

    @contextlib.asynccontextmanager
    async def connection(self):
        reader, writer = await asyncio.open_connection(inprocess.HOST, self.url.rpartition(":")[2])
        try:
            yield reader, writer
        finally:
            writer.close()


def head(length, path=CHAT, *more):
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: x",
        "Content-Type: application/json",
        f"Content-Length: {length}",
    ]
    return "\r\n".join([*lines, *more, "\r\n"]).encode()


class Native(Front, inprocess.Pipeline):
    def __init__(self, membership, options, drain_seconds, manifest):
        self._settings = options, drain_seconds
        self._monitored = socket.create_server((inprocess.HOST, 0))
        super().__init__(manifest, membership)
        self.url = f"http://{inprocess.HOST}:{self.port}"
        self.monitor = "http://{}:{}".format(*self._monitored.getsockname())
        self.activator, self.serving = self.replicas.activator, self.gateway
        self._httpx, self.http = self.http, aiohttp.ClientSession(self.url)

    async def _serve(self, listener):
        options, seconds = self._settings
        async with self.replicas.connecting():
            await server.serve(NativeBackend(self.replicas), options, listener, seconds, self._monitored)

    async def begin(self):
        return lambda: self.stages["thinker"][-1].engine.resume.set()

    async def wake(self):
        await self.add("thinker")

    def sleep(self):
        self.replicas.update([], asleep=True)

    async def close(self):
        await self.http.close()
        self.http = self._httpx
        await super().close()


class Cells(Front):
    def __init__(self, site, options, drain_seconds):
        self._site, self.cell = site, None
        self.gateway = gateway = site.gateway(options=options, drain_seconds=drain_seconds, model="doubles")
        self.url, self.monitor, self.client, self.http = (
            gateway.url,
            gateway.monitor,
            gateway.client,
            gateway.http,
        )
        self.activator, self.serving = gateway.fleet.activator, gateway.serving

    async def begin(self):
        (stream := await soon(self.cell.streams.get())).send(heads.delta("one"))
        return lambda: stream.send(heads.delta("two"), None)

    async def wake(self):
        self.cell = await self._site.cell("a")
        self.gateway.knows(self.cell)

    def sleep(self):
        self.gateway.fleet.update([], asleep=True)


@contextlib.asynccontextmanager
async def opening(kind, membership, site):
    async def start(awake=True, drain_seconds=0, stages=("thinker",), **options):
        if kind == "cells":
            front = Cells(site, GatewayOptions(**options), drain_seconds)
        else:
            front = Native(membership, GatewayOptions(**options), drain_seconds, support.manifest(stages))
            stack.push_async_callback(front.close)
        if awake:
            await front.wake()
        return front

    async with contextlib.AsyncExitStack() as stack:
        yield start
