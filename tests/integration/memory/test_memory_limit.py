"""Under a real memory limit equal to its default, a gateway serves or rejects, and is never killed."""

import asyncio
import collections
import contextlib
import functools
import http.server
import io
import json
import threading

import aiohttp
import pytest

from tests.support.gateway import large_outputs, largest_requests, memory_limits
from tests.support.runtime import commands
from tests.support.vllm_omni import fake_cells

pytestmark = pytest.mark.processes

# For the stages to fill the buffers of streams that nobody reads.
FILLING_SECONDS = 15
QUICK = ["json_of_one_wide_string", "urlencoded_chinese", "multipart_recording", "whole_speech"]
CASES = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in largest_requests.CASES
]


class Gateway:
    """`omnistage run` under its limit, and a file server that it may fetch from."""

    def __init__(self, manifest, folder, stack, *options, **env):
        self._folder = folder
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
        files = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=files.serve_forever, daemon=True).start()
        stack.callback(files.shutdown)
        self._files_url = f"http://127.0.0.1:{files.server_port}"

        manifest["spec"]["gateway"] = {"mediaHosts": [f"127.0.0.1:{files.server_port}"]}
        (folder / "manifest.json").write_text(json.dumps(manifest))
        limit, variables = memory_limits.container_limit(manifest)
        self.command = stack.enter_context(
            commands.run(folder, "manifest.json", *options, **variables, **env)
        )
        self.url = self.command.url(120).removesuffix("/v1")
        self.cgroup = stack.enter_context(memory_limits.limited(self.command.process, limit))

    def request(self, name):
        return largest_requests.CASES[name](self._files_url, self._folder)

    async def send(self, requests):
        """Send these at once, and return their statuses."""
        timeout = aiohttp.ClientTimeout(total=600)
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(self.url, timeout=timeout, connector=connector) as session:
            sending = (self._send_one(session, request) for request in requests)
            statuses = await asyncio.gather(*sending, return_exceptions=True)
        await self.check_alive()
        return statuses

    async def open_unread_streams(self, path, body, interval=0):
        """Open more streams than `maxRequests`, read none of them, and return how many got each status."""
        async with aiohttp.ClientSession(self.url, connector=aiohttp.TCPConnector(limit=0)) as session:
            body = body | {"model": "doubles"}
            opening = []
            for _ in range(2100):
                opening.append(asyncio.ensure_future(session.post(path, json=body)))
                await asyncio.sleep(interval)
            await asyncio.wait(opening, timeout=120)
            await asyncio.sleep(FILLING_SECONDS)
            await self.check_alive()
            # Those that still wait for a stage have no status yet.
            responses = [task.result() for task in opening if not task.cancel()]
            statuses = collections.Counter(response.status for response in responses)
            for response in responses:
                response.close()
        return statuses

    async def check_alive(self):
        await asyncio.sleep(0.2)
        assert self.command.process.poll() is None, f"The gateway ended with {self.command.process.poll()}."

    async def _send_one(self, session, request):
        headers = {"Content-Type": request.content_type}
        async with session.post(request.path, data=io.BytesIO(request.body), headers=headers) as response:
            if response.status != 200:
                print(await response.text())
                return response.status
            size = sum([len(piece) async for piece in response.content.iter_any()])
            assert size >= request.response_bytes
            return response.status


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Gateway(large_outputs.manifest(), tmp_path_factory.mktemp("gateway"), stack)


@pytest.mark.parametrize("name", CASES)
async def test_the_largest_request_is_served_alone_and_several_at_once_kill_nothing(gateway, name):
    request = gateway.request(name)
    statuses = await gateway.send([request] * (3 if request.response_bytes else 6))
    assert set(statuses) <= {request.status, 413, 429}
    assert request.status in statuses
    assert await gateway.send([request]) == [request.status]


@pytest.mark.slow
async def test_the_largest_requests_of_every_kind_at_once_kill_nothing(gateway):
    requests = [gateway.request(name) for name in largest_requests.CASES]
    for order in (requests, requests[::-1]):
        for request, status in zip(order, await gateway.send(order), strict=True):
            assert status in (request.status, 413, 429)


@pytest.mark.slow
@pytest.mark.parametrize(("format", "word"), [("pcm", "long"), ("mp3", "a"), ("flac", "a"), ("text", "")])
async def test_max_requests_streams_that_nobody_reads_kill_nothing(gateway, format, word):
    if format == "text":
        path, body = (
            largest_requests.CHAT,
            largest_requests.chat(stream=True, max_tokens=100_000, logprobs=True, top_logprobs=1),
        )
    else:
        path, body = (
            "/v1/audio/speech",
            {"input": f"{word} " * 2000, "response_format": format, "speed": 0.25},
        )
    statuses = await gateway.open_unread_streams(path, body)
    assert statuses.keys() == {200, 429}
    assert statuses[200] >= 100, statuses


@pytest.mark.slow
async def test_a_temporary_folder_in_memory_counts_against_the_budget(tmp_path):
    with contextlib.ExitStack() as stack:
        gateway = Gateway(large_outputs.manifest(), tmp_path, stack, TMPDIR="/dev/shm")
        assert set(await gateway.send([gateway.request("whole_speech")] * 5)) == {200, 429}


@pytest.mark.slow
async def test_a_gateway_for_cells_keeps_within_its_smaller_limit(tmp_path):
    cell = fake_cells.Cell(tmp_path).plan(layout="SinglePod")
    stages = [{"stage_id": number, "max_num_seqs": 2048} for number in (0, 1)]
    manifest = fake_cells.manifest(cell.folder, servedModelName="doubles", stages=stages)
    with contextlib.ExitStack() as stack:
        gateway = Gateway(
            manifest, cell.folder, stack, "--platform=cuda", CUDA_VISIBLE_DEVICES="a,b", **cell.env
        )
        upload = largest_requests.as_multipart(
            "/v1/videos", [("prompt", "a"), ("input_reference", bytes(250 << 20))]
        )
        assert await gateway.send([upload] * 4) == [200] * 4
        # The double cannot accept 2,048 connections at once.
        statuses = await gateway.open_unread_streams("/v1/audio/speech", {"input": "a" * 300}, interval=0.01)
        assert statuses.keys() == {200, 429}
        assert statuses[200] >= 100
