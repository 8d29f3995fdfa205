"""Which web pages may call either gateway."""

import aiohttp
import httpx
import pytest
from starlette.middleware.cors import CORSMiddleware

from omnistage_api import wiring
from omnistage_runtime.gateway.common.api_keys import ApiKeys
from omnistage_runtime.gateway.common.options import GatewayOptions
from tests.support.runtime import commands, either_gateway
from tests.support.runtime.waits import with_timeout

APP = "https://app.example"
FOREIGN = "https://other.example"
ALLOW_ORIGIN = "Access-Control-Allow-Origin"


def preflight(gateway, origin):
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type,x-stainless-os",
    }
    return gateway.http.options(either_gateway.CHAT, headers=headers)


def cors_headers(response):
    return [name for name in response.headers if name.lower().startswith("access-control-")]


async def assert_origin_rejected(response):
    error = (await response.json())["error"]
    assert (response.status, error["code"], cors_headers(response)) == (403, "origin_not_allowed", [])
    assert "spec.gateway.corsOrigins" in error["message"]


async def test_no_other_origin_is_allowed_by_default(start_gateway):
    gateway = await start_gateway()
    await assert_origin_rejected(await preflight(gateway, APP))
    assert cors_headers(await gateway.http.get("/v1/models", headers={"Origin": APP})) == []


async def test_a_preflight_needs_no_key_and_a_401_can_be_read(start_gateway, tmp_path):
    (tmp_path / "keys").write_text("key")
    gateway = await start_gateway(awake=False, cors_origins=(APP,), keys=ApiKeys(tmp_path / "keys"))
    response = await preflight(gateway, APP)
    assert (response.ok, response.headers[ALLOW_ORIGIN]) == (True, APP)
    assert "authorization" in response.headers["Access-Control-Allow-Headers"]
    await assert_origin_rejected(await preflight(gateway, FOREIGN))
    response = await gateway.http.post(either_gateway.CHAT, json={}, headers={"Origin": APP})
    assert (response.status, response.headers[ALLOW_ORIGIN]) == (401, APP)


async def test_a_stream_and_a_429_can_be_read_with_their_headers(start_gateway):
    gateway = await start_gateway(cors_origins=(APP,), max_requests=1)
    chunks, finish = await gateway.stream()
    assert (await preflight(gateway, APP)).ok
    rejected = await gateway.http.post(either_gateway.CHAT, json={}, headers={"Origin": APP})
    finish()
    await chunks.close()
    await gateway.has_open(0)
    streamed = await gateway.ask(headers={"Origin": APP})
    for response, status in [(streamed, 200), (rejected, 429)]:
        assert (response.status, response.headers.getall(ALLOW_ORIGIN)) == (status, [APP])
        assert response.headers["Access-Control-Expose-Headers"] == "*"
        assert "Origin" in response.headers["Vary"]


@pytest.mark.parametrize("start_gateway", ["native"], indirect=True)
async def test_a_413_can_be_read(start_gateway):
    gateway = await start_gateway(cors_origins=(APP,))
    async with gateway.connection() as (reader, writer):
        writer.write(either_gateway.request_head(1 << 40, either_gateway.CHAT, f"Origin: {APP}"))
        response = (await with_timeout(reader.read())).decode().lower()
    assert " 413 " in response
    assert f"{ALLOW_ORIGIN}: {APP}".lower() in response


@pytest.mark.parametrize(
    ("entry", "allowed", "others"),
    [
        (APP, [APP], ["http://app.example", f"{APP}:8443", f"{APP}.net", "https://appxexample", "null"]),
        (f"{APP}:443", [APP], [f"{APP}:80"]),
        ("http://[::1]:3000", ["http://[::1]:3000"], ["http://[::1]"]),
        ("https://*.app.example", ["https://a.b.app.example"], [APP, "https://myapp.example"]),
        ("*", [FOREIGN, "null"], []),
    ],
)
async def test_an_entry_allows_just_its_origins(proxy_servers, entry, allowed, others):
    gateway = proxy_servers.gateway(options=GatewayOptions(cors_origins=("http://localhost:3000", entry)))
    assert [origin for origin in allowed + others if (await preflight(gateway, origin)).ok] == allowed


@pytest.mark.parametrize("origins", [(), (APP,)])
async def test_a_cell_s_own_cors_headers_do_not_pass(proxy_servers, origins):
    cell = await proxy_servers.cell(
        "a", lambda app: CORSMiddleware(app, allow_origins=["*"], allow_credentials=True)
    )
    gateway = proxy_servers.gateway(cell, options=GatewayOptions(cors_origins=origins))
    for origin in (APP, FOREIGN):
        response = await gateway.http.post("/tokenize", json={}, headers={"Origin": origin})
        assert response.status == 200
        assert response.headers.getall(ALLOW_ORIGIN, []) == ([origin] if origin in origins else [])
        assert "Access-Control-Allow-Credentials" not in response.headers


CALLERS = {
    "not a browser": ({}, True),
    "a listed page": ({"Origin": APP, "Sec-Fetch-Site": "cross-site"}, True),
    "its own page": ({"Origin": "http://own.example:81", "Host": "own.example:81"}, True),
    "a proxy that rewrites Host": ({"Origin": FOREIGN, "Sec-Fetch-Site": "same-origin"}, True),
    "a proxy that forwards Host": ({"Origin": FOREIGN, "X-Forwarded-Host": "other.example"}, True),
    "a proxy that drops the port": ({"Origin": "http://own.example:81", "Host": "own.example"}, True),
    "a foreign page": ({"Origin": FOREIGN}, False),
    "another port": ({"Origin": "http://own.example:82", "Host": "own.example:81"}, False),
    "a sibling site": ({"Origin": FOREIGN, "Sec-Fetch-Site": "same-site"}, False),
    "a sandboxed frame": ({"Origin": "null"}, False),
}


@pytest.mark.parametrize(("headers", "served"), CALLERS.values(), ids=CALLERS)
async def test_a_foreign_page_opens_no_websocket_and_posts_no_form(proxy_servers, headers, served):
    gateway = proxy_servers.gateway(
        cell := await proxy_servers.cell("a"), options=GatewayOptions(cors_origins=(APP,))
    )
    response = await gateway.http.post("/tokenize", data={"prompt": "a"}, headers=headers)
    if served:
        assert response.status == 200
        await gateway.http.ws_connect("/v1/realtime", headers=headers)
    else:
        await assert_origin_rejected(response)
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await gateway.http.ws_connect("/v1/realtime", headers=headers)
        assert (cell.seen, cell.sockets.empty()) == ([], True)


@pytest.mark.parametrize("kind", ["multipart/form-data; boundary=b", "Text/Plain;charset=UTF-8", None])
async def test_every_kind_of_post_that_needs_no_preflight_is_rejected(start_gateway, kind):
    gateway = await start_gateway()
    headers = {"Origin": FOREIGN} | ({"Content-Type": kind} if kind else {})
    options = {"data": b"{}", "headers": headers, "skip_auto_headers": ["Content-Type"]}
    await assert_origin_rejected(await gateway.http.post(either_gateway.CHAT, **options))


async def test_a_request_whose_preflight_a_reverse_proxy_has_handled_is_served(proxy_servers):
    gateway = proxy_servers.gateway(await proxy_servers.cell("a"))
    headers = {"Origin": FOREIGN, "Sec-Fetch-Site": "cross-site"}
    assert (await gateway.http.post("/tokenize", json={}, headers=headers)).status == 200
    headers["Authorization"] = "Bearer key"
    assert (await gateway.http.post("/tokenize", data={"prompt": "a"}, headers=headers)).status == 200


# A gateway pod's command, with no API server and on free ports.
POD = """
import asyncio, socket, types
from omnistage import main
from omnistage_runtime.gateway.common import discovery
from omnistage_runtime.gateway.http import listeners

def listen(port):
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"{port} is {listener.getsockname()[1]}.", flush=True)
    return listener

discovery.in_pod = lambda _: types.SimpleNamespace(follow=lambda _: asyncio.sleep(600))
listeners.listen = listen
main.main(["gateway", "--config=.", "--revision=r1", "--service=stages"])
"""


@pytest.mark.processes
def test_a_pod_takes_its_origins_from_its_environment(tmp_path):
    graph = wiring.Graph(served_model_name="demo", async_chunk=True, stages=[], runtime="vllm-omni")
    (tmp_path / wiring.GRAPH_FILE).write_text(graph.model_dump_json())
    (tmp_path / wiring.TOKEN_FILE).write_text("token")
    settings = f'{{"cors_origins": ["{APP}"]}}'
    with commands.Command(tmp_path, "-c", POD, OMNISTAGE_GATEWAY_SETTINGS=settings) as command:
        port = command.expect(rf"{wiring.GATEWAY_PORT} is (\d+)\.")[1]
        url = f"http://127.0.0.1:{port}/v1/models"
        response = httpx.get(url, headers={"Origin": APP}, trust_env=False, timeout=30)
    assert response.headers[ALLOW_ORIGIN] == APP
