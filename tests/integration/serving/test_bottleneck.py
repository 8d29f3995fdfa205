"""The autoscaler's rule, on what real stage servers answer at /load."""

import asyncio
import contextlib

import pytest

from omnistage_api.contract.load import StageLoad
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_operator.autoscaling import load_metrics
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget
from omnistage_operator.controller import load_scraper
from omnistage_runtime.process import admin_server
from omnistage_runtime.stage import admin_routes, load_monitor
from tests.support.runtime.in_process import HOST
from tests.support.runtime.payloads import user_messages

pytestmark = pytest.mark.processes

NAMES = ("thinker", "relay", "voice")


@contextlib.asynccontextmanager
async def watched(stage):
    """Serves the stage's /load as its process would, and gives the port."""
    monitor = load_monitor.LoadMonitor(stage.engine, stage.server, Timeouts())
    stage.server.admit = monitor.admit

    async def sample():
        while True:
            await asyncio.sleep(load_monitor.SAMPLE_SECONDS)
            monitor.sample()

    async with (
        admin_server.serving((HOST, 0), admin_routes.routes(monitor)) as port,
        asyncio.TaskGroup() as tasks,
    ):
        looking = tasks.create_task(sample())
        yield port
        looking.cancel()


@pytest.mark.parametrize("slow", NAMES)
async def test_only_the_slow_stage_is_short_of_replicas(start, slow):
    sizing = {name: {"concurrency": 1, "delay": 0.04 * (name == slow)} for name in NAMES}
    pipeline = await start(NAMES, **sizing)
    spoken = {"modalities": ["text", "audio"], "audio": {"voice": "tone", "format": "wav"}}
    async with contextlib.AsyncExitStack() as stack:
        session, sources = await stack.enter_async_context(load_scraper.connect()), []
        for stage_id, name in enumerate(NAMES):
            serving = watched(pipeline.stages[name][0])
            sources.append(
                ScrapeTarget(name, (name, 0), HOST, await stack.enter_async_context(serving), stage_id)
            )
        before = await load_scraper.ask(session, sources, StageLoad)
        create = pipeline.client.chat.completions.create
        await asyncio.gather(
            *(create(model="doubles", messages=user_messages("one two three"), **spoken) for _ in range(8))
        )
        measured = load_metrics.between(before, await load_scraper.ask(session, sources, StageLoad))
    assert list(measured) == sources
    assert [source.pod for source, each in measured.items() if load_metrics.saturation(each, 0.2)] == [slow]
