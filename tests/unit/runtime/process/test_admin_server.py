"""The server for probes, metrics and load reports."""

import asyncio
import socket

import aiohttp
import pytest

from omnistage_runtime.process import admin_server
from tests.support.runtime.waits import with_timeout

HOST = "127.0.0.1"


async def starting(_):
    return admin_server.probe_response("starting")


async def own_metrics(_):
    return admin_server.metrics_response()


async def no_metrics(_):
    return admin_server.metrics_response(b"")


ROUTES = {
    "/live": admin_server.always_healthy,
    "/health": starting,
    "/metrics": own_metrics,
    "/metrics/empty": no_metrics,
}


async def fetch(port, path, method="GET"):
    async with aiohttp.request(method, f"http://{HOST}:{port}{path}") as response:
        return response.status, response.content_type, await response.text()


async def test_a_probe_succeeds_only_in_the_healthy_state():
    async with admin_server.serving((HOST, 0), ROUTES) as port:
        assert await fetch(port, "/live") == (200, "application/json", '{"status": "ok"}')
        assert await fetch(port, "/health") == (503, "application/json", '{"status": "starting"}')
        assert await fetch(port, "/live", "HEAD") == (200, "application/json", "")
        assert (await fetch(port, "/other"))[0] == 404


async def test_metrics_come_from_the_default_registry_unless_a_page_is_given():
    async with admin_server.serving((HOST, 0), ROUTES) as port:
        assert "python_info" in (await fetch(port, "/metrics"))[2]
        assert await fetch(port, "/metrics/empty") == (200, "text/plain", "")


async def test_a_given_socket_is_served_and_then_closed():
    listener = socket.create_server((HOST, 0))
    async with admin_server.serving(listener, ROUTES) as port:
        assert port == listener.getsockname()[1]
        assert (await fetch(port, "/live"))[0] == 200
    assert listener.fileno() == -1


async def test_a_port_that_is_taken_raises_os_error():
    with socket.create_server((HOST, 0)) as taken, pytest.raises(OSError, match="in use"):
        async with admin_server.serving(taken.getsockname(), ROUTES):
            pass


async def test_a_connection_that_sends_nothing_is_closed(monkeypatch):
    monkeypatch.setattr(admin_server, "IDLE_CONNECTION_SECONDS", 0.01)
    async with admin_server.serving((HOST, 0), ROUTES) as port:
        reader, writer = await asyncio.open_connection(HOST, port)
        assert await with_timeout(reader.read()) == b""
        writer.close()


async def test_idle_connections_are_bounded_and_keep_no_probe_out(monkeypatch):
    monkeypatch.setattr(admin_server, "MAX_CONNECTIONS", 3)
    async with admin_server.serving((HOST, 0), ROUTES) as port:
        connections = []
        for _ in range(5):
            reader, writer = await asyncio.open_connection(HOST, port)
            writer.write(b"HEAD /live HTTP/1.1\r\nHost: pod\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
            connections.append((reader, writer))
        assert (await fetch(port, "/live"))[0] == 200
        assert [reader.at_eof() for reader, _ in connections] == [True, True, True, False, False]
        for _, writer in connections:
            writer.close()


async def test_a_request_with_many_headers_is_rejected():
    headers = {f"X-{number}": "value" for number in range(40)}
    async with (
        admin_server.serving((HOST, 0), ROUTES) as port,
        aiohttp.request("GET", f"http://{HOST}:{port}/live", headers=headers) as response,
    ):
        assert response.status == 400
