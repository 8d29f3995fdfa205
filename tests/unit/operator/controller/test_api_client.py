"""The API client, against a server that responds to reads and never to writes."""

import asyncio
import contextlib

import pytest
from aiohttp import test_utils, web

from omnistage_operator.controller import api_client

POD = {"kind": "Pod", "metadata": {"name": "demo", "namespace": "default"}}


@pytest.fixture
async def stalled(monkeypatch):
    """A connection, and the queries of the writes that have arrived."""
    writes = asyncio.Queue()

    async def handle(request):
        if request.method != "GET":
            writes.put_nowait(request.query)
            await asyncio.Event().wait()
        return web.json_response({"groups": []})

    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handle)
    async with test_utils.TestServer(application) as server:

        async def load(client_configuration, **_):
            client_configuration.host = str(server.make_url(""))
            return type("Loader", (), {"current_context": {"context": {}}})

        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(api_client, "_has_kubeconfig", lambda: True)
        monkeypatch.setattr(api_client.config, "load_kube_config", load)
        async with api_client.connect() as connection:
            yield connection, writes


async def test_both_ends_give_up_a_write_when_its_permit_runs_out(stalled):
    connection, writes = stalled
    with pytest.raises(api_client.ApiError, match="did not respond"):
        async with asyncio.timeout(10):
            await connection.with_write_permit(lambda: contextlib.nullcontext(0.2)).create(POD)
    assert (await writes.get())["timeout"] == "0.200s"


async def test_neither_a_write_nor_the_lease_waits_behind_slow_writes(stalled):
    connection, writes = stalled
    slow = [asyncio.create_task(connection.create(POD)) for _ in range(120)]
    try:
        async with asyncio.timeout(10):
            for _ in slow:
                await writes.get()
            assert await connection.get("Lease", "default", "any")
    finally:
        for task in slow:
            task.cancel()
        await asyncio.wait(slow)


async def test_in_a_pod_the_api_server_is_reached_past_an_injected_proxy(
    monkeypatch, tmp_path, unused_tcp_port
):
    async def handle(_):
        return web.json_response({"groups": []})

    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handle)
    async with test_utils.TestServer(application) as server:

        def load(client_configuration):
            client_configuration.host = str(server.make_url(""))

        (tmp_path / "namespace").write_text("omnistage")
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused_tcp_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.0/8")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.host)
        monkeypatch.setattr(api_client, "_has_kubeconfig", lambda: False)
        monkeypatch.setattr(api_client, "_OWN_NAMESPACE", tmp_path / "namespace")
        monkeypatch.setattr(api_client.config, "load_incluster_config", load)
        async with api_client.connect() as connection:
            assert connection.namespace == "omnistage"
