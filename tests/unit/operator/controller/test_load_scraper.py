"""Scraping `/load` from pods that respond correctly, wrongly, or not at all."""

import asyncio

import pytest
from aiohttp import web

from omnistage_api.contract.load import GatewayLoad
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget
from omnistage_operator.controller import load_scraper
from tests.support.autoscaling import pods

IDLE = '{"open": 0, "idle_seconds": 4}'


async def ask(port):
    async with load_scraper.connect() as session:
        (response,) = (
            await load_scraper.ask(session, [ScrapeTarget("pod", ("uid", 0), "127.0.0.1", port)], GatewayLoad)
        ).values()
    return response


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"text": IDLE}, GatewayLoad(open=0, idle_seconds=4)),
        ({"status": 404}, "responded with the status 404"),
        ({"text": "# HELP metrics"}, load_scraper.NOT_A_LOAD),
        ({"text": IDLE + " " * 100_000}, load_scraper.NOT_A_LOAD),
        ({"status": 302, "headers": {"Location": "/elsewhere"}}, "responded with the status 302"),
    ],
    ids=["figures", "not found", "something else", "too long", "a redirect"],
)
async def test_a_response_is_figures_or_a_reason(response, expected):
    paths = []

    async def handle(request):
        paths.append(request.path)
        return web.Response(**response)

    async with pods.serving(handle) as port:
        assert await ask(port) == expected
    assert paths == ["/load"]


async def test_a_pod_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(load_scraper, "_TIMEOUT_SECONDS", 0.02)
    async with pods.serving(lambda _: asyncio.Event().wait()) as port:
        assert "does not respond" in await ask(port)
