"""Chromium, and pages in front of pipelines. A script error or a request to another host fails the test."""

import asyncio
import contextlib

import pytest_asyncio
from playwright import async_api

from hack import paths
from omnistage_runtime.connectors import handshake
from omnistage_runtime.gateway.common.options import GatewayOptions
from tests.support.gateway.playground_user import CHROMIUM_FLAGS, User
from tests.support.runtime import either_gateway, waits


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async_api.expect.set_options(timeout=waits.TIMEOUT_SECONDS * 1000)
    async with async_api.async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=paths.CHROMIUM, args=CHROMIUM_FLAGS)


@pytest_asyncio.fixture(loop_scope="module")
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest_asyncio.fixture(loop_scope="module")
async def browse(browser, cleanup):
    """Opens a URL in a new tab. `routes` has handlers that answer the page's requests, by URL pattern."""
    users = []

    async def browse(url, pipeline=None, routes=None, **options):
        users.append(user := User(await browser.new_page(**options), url, pipeline))
        for pattern, handler in (routes or {}).items():
            await user.page.route(pattern, handler)
        await user.open()
        return user

    yield browse
    for user in users:
        await user.page.close()
    for user in users:
        assert [url for url in user.requests if not url.removeprefix("blob:").startswith(user.url)] == []
        assert user.page_errors == []


@pytest_asyncio.fixture(loop_scope="module")
async def open_playground(browse, cleanup, tmp_path):
    """Starts a native pipeline of doubles, but for the stages in `without`, and opens its playground."""
    (tmp_path / "token").write_text("secret")

    async def open_playground(manifest, without=(), keys=None, **options):
        membership = handshake.Membership("r1", tmp_path / "token")
        pipeline = either_gateway.NativeGateway(
            membership, GatewayOptions(playground=True, keys=keys), waits.TIMEOUT_SECONDS, manifest
        )
        cleanup.push_async_callback(pipeline.close)
        names = [stage["model_stage"] for stage in manifest["spec"]["topology"]["stages"]]
        await asyncio.gather(*(pipeline.add(name) for name in names if name not in without))
        return await browse(f"{pipeline.url}/", pipeline, **options)

    return open_playground
