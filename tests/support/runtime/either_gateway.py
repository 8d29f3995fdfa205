"""The native gateway and the cell gateway with one interface, for the tests of what they share."""

import asyncio
import contextlib
import socket

import aiohttp

from omnistage_api.contract.load import GatewayLoad
from omnistage_runtime.gateway import server
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.native.backend import NativeBackend
from tests.support.runtime import fake_heads, fake_pipelines, in_process, payloads, waits
from tests.support.runtime.waits import with_timeout

CHAT = "/v1/chat/completions"


def chat(text="one", **fields):
    return {"model": "doubles", "messages": payloads.user_messages(text)} | fields


class RunningGateway:
    """The base class. Each subclass sets `url`, `monitor`, `client`, `http`, `activator` and `serving`."""

    async def stream(self):
        """Return a response that has sent its first word, and a function that lets it end."""
        request = chat("one pause@thinker two", stream=True)
        asking = asyncio.create_task(self.client.chat.completions.create(**request))
        finish = await self.begin()
        await anext(chunks := await with_timeout(asking))
        return chunks, finish

    async def ask(self, **options):
        """Send one request that must be served, and return its complete response."""
        asking = asyncio.ensure_future(self.http.post(CHAT, json=chat(stream=True), **options))
        (await self.begin())()
        await (response := await with_timeout(asking)).read()
        return response

    async def load(self):
        async with aiohttp.request("GET", f"{self.monitor}/load") as response:
            return GatewayLoad.model_validate_json(await response.read())

    async def has_open(self, count):
        async def reached():
            return (await self.load()).open == count

        await waits.until(reached)

    @contextlib.asynccontextmanager
    async def connection(self):
        reader, writer = await asyncio.open_connection(in_process.HOST, self.url.rpartition(":")[2])
        try:
            yield reader, writer
        finally:
            writer.close()


def request_head(length, path=CHAT, *more):
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: x",
        "Content-Type: application/json",
        f"Content-Length: {length}",
    ]
    return "\r\n".join([*lines, *more, "\r\n"]).encode()


class NativeGateway(RunningGateway, in_process.Pipeline):
    """A gateway in front of native stages with fake engines."""

    def __init__(self, membership, options, drain_seconds, manifest):
        self._settings = options, drain_seconds
        self._monitored = socket.create_server((in_process.HOST, 0))
        super().__init__(manifest, membership)
        self.url = f"http://{in_process.HOST}:{self.port}"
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


class CellGateway(RunningGateway):
    """A gateway in front of one fake head."""

    def __init__(self, proxy_servers, options, drain_seconds):
        self._proxy_servers, self.cell = proxy_servers, None
        self.gateway = gateway = proxy_servers.gateway(
            options=options, drain_seconds=drain_seconds, model="doubles"
        )
        self.url, self.monitor, self.client, self.http = (
            gateway.url,
            gateway.monitor,
            gateway.client,
            gateway.http,
        )
        self.activator, self.serving = gateway.pool.activator, gateway.serving

    async def begin(self):
        (stream := await with_timeout(self.cell.streams.get())).send(fake_heads.delta("one"))
        return lambda: stream.send(fake_heads.delta("two"), None)

    async def wake(self):
        self.cell = await self._proxy_servers.cell("a")
        self.gateway.set_heads(self.cell)

    def sleep(self):
        self.gateway.pool.update([], asleep=True)


@contextlib.asynccontextmanager
async def starter(kind, membership, proxy_servers):
    """Yield a function that starts a gateway of this kind, which is "native" or "cells"."""

    async def start(awake=True, drain_seconds=0, stages=("thinker",), **options):
        if kind == "cells":
            gateway = CellGateway(proxy_servers, GatewayOptions(**options), drain_seconds)
        else:
            gateway = NativeGateway(
                membership, GatewayOptions(**options), drain_seconds, fake_pipelines.manifest(stages)
            )
            stack.push_async_callback(gateway.close)
        if awake:
            await gateway.wake()
        return gateway

    async with contextlib.AsyncExitStack() as stack:
        yield start
