"""Who a head's API port serves. Only upstream is a double."""

import aiohttp
import pytest

from omnistage_api import wiring
from omnistage_api.contract.cell_member import API_PORT, STATUS_PORT
from omnistage_runtime.gateway.proxy import load_polling
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from omnistage_runtime.vllm_omni import credentials
from tests.doubles.upstream_api import sound
from tests.support.runtime import fake_heads
from tests.support.runtime.waits import until

pytestmark = pytest.mark.processes

SPEECH = {"input": "Hi."}
PUBLIC = [("POST", "/v1/audio/speech"), ("GET", "/v1/audio/voices"), ("GET", "/metrics")]
ADMIN = [("POST", "/v1/omni/sleep"), ("POST", "/start_profile"), ("GET", "/version"), ("POST", "/health")]


@pytest.fixture
async def gateway(cell, monkeypatch):
    monkeypatch.setattr(load_polling, "POLL_SECONDS", 0.05)
    cell.plan(layout="SinglePod").start()
    await cell.ready()
    gateway = fake_heads.ProxyGateway().set_heads(
        HeadEndpoint("a", cell.host(0), API_PORT, load_port=STATUS_PORT)
    )
    yield gateway
    await gateway.close()


async def statuses(cell, requests, headers):
    async with aiohttp.ClientSession(f"http://{cell.host(0)}:{API_PORT}", headers=headers) as http:
        found = set()
        for method, path in requests:
            async with http.request(method, path, json=SPEECH) as response:
                await response.read()
                found.add(response.status)
        return found


async def speak(gateway):
    async with gateway.http.post("/v1/audio/speech", json=SPEECH) as response:
        return response.status, await response.read()


async def test_a_head_serves_its_gateways_their_routes_and_only_its_own_pod_the_rest(cell, gateway, tmp_path):
    (tmp_path / "other").write_text("another pipeline's")
    ours, theirs = (credentials.GatewayCredentials(file) for file in (gateway.token_file, tmp_path / "other"))
    for wrong in ("", ",", "é", fake_heads.TOKEN, theirs.for_head(cell.host(0)), ours.for_head(cell.host(1))):
        assert await statuses(cell, PUBLIC + ADMIN, {credentials.HEADER: wrong}) == {401}
    assert await statuses(cell, PUBLIC + ADMIN, {}) == {401}
    assert await statuses(cell, [("GET", "/health")], {}) == {200}

    as_gateway = {credentials.HEADER: ours.for_head(cell.host(0))}
    assert await statuses(cell, PUBLIC, as_gateway) == {200}
    assert await statuses(cell, ADMIN, as_gateway) == {403}
    assert await statuses(cell, PUBLIC + ADMIN, cell.admin()) == {200}

    assert await speak(gateway) == (200, sound("Hi."))
    assert "vllm_omni:num_requests_running" in await gateway.text("/metrics/cells")
    assert "vllm_omni:num_requests_running" in (await cell.get(0, "/metrics"))[1]


async def test_a_new_token_fails_no_request_whichever_side_gets_it_first(cell, gateway):
    files = [gateway.token_file, cell.folder / wiring.TOKEN_FILE]
    for token, order in (("second", files), ("third", files[::-1])):
        for file in order:
            (new := file.with_name("new")).write_text(token)
            new.replace(file)
            assert await speak(gateway) == (200, sound("Hi."))


async def test_a_cell_with_another_token_is_unreachable_until_they_agree(cell, gateway, monkeypatch):
    monkeypatch.setattr(credentials, "OVERLAP_SECONDS", 0)
    gateway.token_file.write_text("second")
    status, body = await gateway.json("POST", "/v1/audio/speech", json=SPEECH)
    assert (status, body["error"]["code"]) == (503, "cell_unavailable")
    await until(lambda: not gateway.pool.ready())
    assert (await gateway.json("GET", "/health"))[0] == 503

    (cell.folder / wiring.TOKEN_FILE).write_text("second")
    await until(gateway.pool.ready)
    assert await speak(gateway) == (200, sound("Hi."))


def test_a_replaced_token_stops_counting(tmp_path):
    (file := tmp_path / "token").write_text("first")
    now = [0.0]
    head = credentials.GatewayCredentials(file, clock=lambda: now[0])
    old = head.for_head("10.0.0.1")
    file.write_text("second")
    assert head.accepts("10.0.0.1", old)
    now[0] = credentials.OVERLAP_SECONDS
    assert not head.accepts("10.0.0.1", old)
