"""Chromium calls a gateway from a page that `corsOrigins` lists, and from one that it does not."""

import asyncio
import json

import pytest
from aiohttp import test_utils, web
from playwright import async_api

from hack import paths
from omnistage_runtime.gateway.common.options import GatewayOptions
from tests.support.gateway.playground_user import CHROMIUM_FLAGS
from tests.support.runtime import commands, either_gateway, fake_pipelines

pytestmark = [pytest.mark.browser, pytest.mark.processes, pytest.mark.timeout(120)]

POST = """async ([url, key, body]) => {
  const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
  return [response.status, response.headers.get("X-Request-Id"), await response.text()];
}"""
POST_FORM = """async (url) => {
  await fetch(url, { method: "POST", mode: "no-cors", body: new URLSearchParams({ prompt: "a" }) });
}"""
OPEN_WEBSOCKET = """(url) => new Promise((resolve) => {
  Object.assign(new WebSocket(url), { onopen: () => resolve(true), onerror: () => resolve(false) });
})"""


@pytest.fixture
async def pages():
    """Two empty pages, each of an origin of its own."""

    async def empty(_):
        return web.Response(text="<!doctype html>", content_type="text/html")

    app = web.Application()
    app.router.add_get("/", empty)
    async with test_utils.TestServer(app) as server, async_api.async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=paths.CHROMIUM, args=CHROMIUM_FLAGS)
        opened = [await browser.new_page(), await browser.new_page()]
        for page, host in zip(opened, ["localhost", "127.0.0.1"], strict=True):
            await page.goto(f"http://{host}:{server.port}/")
        yield opened


async def test_only_a_listed_page_calls_a_pipeline_under_run(pages, tmp_path):
    listed, foreign = pages
    manifest = fake_pipelines.manifest(("thinker",))
    manifest["spec"]["gateway"] = {"corsOrigins": [listed.url.rstrip("/")]}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "keys").write_text("key")
    request = either_gateway.chat("hello", stream=True)
    with commands.run(tmp_path, "manifest.json", "--api-keys", "keys") as command:
        url = await asyncio.to_thread(command.url) + "/chat/completions"
        status, request_id, text = await listed.evaluate(POST, [url, "key", request])
        assert (status, len(request_id)) == (200, 32)
        assert "hello" in text
        status, _, text = await listed.evaluate(POST, [url, "wrong", either_gateway.chat("a" * (16 << 20))])
        assert (status, json.loads(text)["error"]["code"]) == (401, "invalid_api_key")
        with pytest.raises(async_api.Error, match="Failed to fetch"):
            await foreign.evaluate(POST, [url, "key", request])


async def test_only_a_listed_page_reaches_a_cell_with_no_preflight(pages, proxy_servers):
    listed, foreign = pages
    cell = await proxy_servers.cell("a")
    gateway = proxy_servers.gateway(cell, options=GatewayOptions(cors_origins=(listed.url.rstrip("/"),)))
    for page, served in [(foreign, False), (listed, True)]:
        await page.evaluate(POST_FORM, f"{gateway.url}/tokenize")
        assert bool(cell.seen) == served
        assert await page.evaluate(OPEN_WEBSOCKET, f"ws{gateway.url[4:]}/v1/realtime") == served
