"""Fakes of vLLM-Omni's API server, on the same web stack, and gateways in front of them."""

import asyncio
import contextlib
import itertools
import json
import socket
import tempfile
import uuid
from pathlib import Path

import aiohttp
import openai
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute

from omnistage_api import wiring
from omnistage_runtime.gateway import server
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.proxy.backend import CellBackend
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from omnistage_runtime.gateway.proxy.pool import CellPool
from tests.support.runtime.waits import TIMEOUT_SECONDS

TOKEN = "secret"
"""The pipeline token of every gateway and cell in the tests."""
METHODS = ["GET", "POST", "PUT", "DELETE", "HEAD"]


def delta(text):
    choice = {"index": 0, "delta": {"content": text}}
    return b"data: " + json.dumps({"id": "c", "choices": [choice]}).encode() + b"\n\n"


class Stream:
    """A response that the test writes piece by piece. None ends it."""

    def __init__(self):
        self.pieces, self.closed = asyncio.Queue(), asyncio.Event()

    def send(self, *pieces):
        for piece in pieces:
            self.pieces.put_nowait(piece)

    async def __aiter__(self):
        try:
            while (piece := await self.pieces.get()) is not None:
                yield piece
        finally:
            self.closed.set()


class FakeHead:
    """A cell's head. The test writes its speech and chat streams, and its other routes echo or keep jobs."""

    def __init__(self, name, clock, middleware=None):
        self.name, self.clock = name, clock
        self.streams, self.sockets = asyncio.Queue(), asyncio.Queue()
        self.seen, self.jobs = [], {}
        self.answer = None
        """A handler that replaces the echo."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.head = HeadEndpoint(name, *self._listener.getsockname())
        routes = [
            Route("/v1/audio/speech", self._stream("audio/pcm"), methods=["POST"]),
            Route("/v1/chat/completions", self._stream("text/event-stream"), methods=["POST"]),
            Route("/v1/videos", self._videos, methods=["GET", "POST"]),
            Route("/v1/videos/video_{rest:path}", self._video, methods=["GET", "DELETE"]),
            Route("/{path:path}", self._echo, methods=METHODS),
            WebSocketRoute("/{path:path}", self._socket),
        ]
        app = Starlette(routes=routes)
        config = uvicorn.Config(
            middleware(app) if middleware else app, lifespan="off", log_config=None, access_log=False
        )
        config.load()
        self._server = uvicorn.Server(config)
        self._server.lifespan = config.lifespan_class(config)

    async def start(self):
        await self._server.startup([self._listener])

    def unsent_bytes(self):
        connections = self._server.server_state.connections
        return sum(connection.transport.get_write_buffer_size() for connection in connections)

    def stop_listening(self):
        self._server.servers[0].close()

    def die(self):
        self.stop_listening()
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()

    async def close(self):
        self.die()
        tasks = list(self._server.server_state.tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _stream(self, media_type):
        async def respond(request):
            await request.body()
            self.streams.put_nowait(stream := Stream())
            return StreamingResponse(stream, media_type=media_type)

        return respond

    async def _echo(self, request):
        self.seen.append(target := request.scope["raw_path"].decode())
        if self.answer:
            return await self.answer(request)
        query = request.scope["query_string"].decode()
        echo = {"cell": self.name, "method": request.method, "path": target, "query": query}
        return JSONResponse(echo | {"headers": dict(request.headers), "size": len(await request.body())})

    async def _socket(self, websocket):
        if "forbid" in websocket.query_params:
            await websocket.close()
            return
        await websocket.accept(subprotocol=next(reversed(websocket.scope["subprotocols"]), None))
        self.sockets.put_nowait(websocket)
        await asyncio.Future()

    async def _videos(self, request):
        if request.method == "GET":
            jobs = list(self.jobs.values())
            return JSONResponse({"data": jobs if request.query_params.get("order") == "asc" else jobs[::-1]})
        prompt = (await request.form())["prompt"]
        job = {"id": f"video_gen_{uuid.uuid4().hex}", "prompt": prompt, "created_at": next(self.clock) // 3}
        self.jobs[job["id"]] = job
        return JSONResponse(job)

    async def _video(self, request):
        _, _, _, name, *content = request.url.path.split("/")
        if not (job := self.jobs.get(name)):
            return JSONResponse({"detail": "Video not found"}, 404)
        if request.method == "DELETE":
            return JSONResponse({"id": self.jobs.pop(name)["id"], "deleted": True})
        return Response(f"film of {job['prompt']}", media_type="video/mp4") if content else JSONResponse(job)


class ProxyGateway:
    """A real gateway for cells on loopback, with clients for it."""

    def __init__(
        self, keeps_voices=False, drain_seconds=0, model="org/omni", options=None, stages=(), **pool
    ):
        graph = wiring.Graph(
            served_model_name=model,
            async_chunk=True,
            stages=list(stages),
            runtime="vllm-omni",
            keeps_voices=keeps_voices,
        )
        self._config = tempfile.TemporaryDirectory()
        self.token_file = Path(self._config.name, wiring.TOKEN_FILE)
        self.token_file.write_text(TOKEN)
        self.pool = CellPool(self.token_file, **pool)
        listener = socket.create_server(("127.0.0.1", 0))
        self.address = listener.getsockname()
        self.url = "http://{}:{}".format(*self.address)
        monitored = socket.create_server(("127.0.0.1", 0))
        self.monitor = "http://{}:{}".format(*monitored.getsockname())
        self.serving = asyncio.create_task(
            server.serve(
                CellBackend(graph, self.pool),
                options or GatewayOptions(),
                listener,
                drain_seconds,
                monitored,
            )
        )
        self.http = aiohttp.ClientSession(self.url, timeout=aiohttp.ClientTimeout(total=4 * TIMEOUT_SECONDS))
        # Loading certificates would take longer than most tests.
        transport = openai.DefaultAsyncHttpxClient(verify=False, trust_env=False)
        self.client = openai.AsyncOpenAI(
            base_url=f"{self.url}/v1",
            api_key="key",
            max_retries=0,
            timeout=4 * TIMEOUT_SECONDS,
            http_client=transport,
        )

    def set_heads(self, *cells):
        self.pool.update(getattr(cell, "head", cell) for cell in cells)
        return self

    async def json(self, method, path, **options):
        async with self.http.request(method, path, **options) as response:
            return response.status, await response.json()

    async def text(self, path):
        async with self.http.get(path) as response:
            return await response.text()

    async def close(self):
        await self.client.close()
        await self.http.close()
        self.serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self.serving
        await self.pool.session.close()
        self._config.cleanup()


class ProxyServers:
    """Starts fake heads and gateways, and closes them all."""

    def __init__(self):
        self._stack, self._clock = contextlib.AsyncExitStack(), itertools.count()

    async def cell(self, name, middleware=None):
        cell = FakeHead(name, self._clock, middleware)
        await cell.start()
        self._stack.push_async_callback(cell.close)
        return cell

    def gateway(self, *cells, **options):
        gateway = ProxyGateway(**options).set_heads(*cells)
        self._stack.push_async_callback(gateway.close)
        return gateway

    async def close(self):
        await self._stack.aclose()
