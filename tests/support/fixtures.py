"""The fixtures that start gateways, stages and cells in a test. A `conftest.py` imports them all."""

import asyncio
import collections

import prometheus_client
import pytest

from omnistage_runtime.connectors import handshake
from omnistage_runtime.vllm_omni.launcher import api_health, draining, heartbeat, warmup
from tests.support.observability.collector import Collector
from tests.support.runtime import either_gateway, fake_heads, fake_pipelines, in_process, waits
from tests.support.vllm_omni import fake_cells

__all__ = [
    "cell",
    "collector",
    "membership",
    "metric_increase",
    "pipeline",
    "proxy_servers",
    "serve",
    "start",
    "start_gateway",
]


@pytest.fixture
def membership(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    return handshake.Membership("r1", tmp_path / "token")


@pytest.fixture
async def serve(membership):
    """Starts a manifest's gateway, and a replica of each stage but those in `without`."""
    started = []

    async def serve(manifest, without=()):
        started.append(pipeline := in_process.Pipeline(manifest, membership))
        names = [stage["model_stage"] for stage in manifest["spec"]["topology"]["stages"]]
        await asyncio.gather(*(pipeline.add(name) for name in names if name not in without))
        return pipeline

    yield serve
    for pipeline in started:
        await pipeline.close()


@pytest.fixture
def start(serve):
    """Starts a pipeline of doubles. It takes the arguments of `fake_pipelines.manifest`."""
    return lambda names=tuple(fake_pipelines.STAGES), without=(), **options: serve(
        fake_pipelines.manifest(names, **options), without
    )


@pytest.fixture
async def pipeline(start):
    return await start()


@pytest.fixture
async def proxy_servers():
    """Starts fake heads of cells, and gateways in front of them."""
    yield (proxy_servers := fake_heads.ProxyServers())
    await proxy_servers.close()


@pytest.fixture(params=["native", "cells"])
async def start_gateway(request, membership, proxy_servers):
    """Starts either gateway. It takes its `Options`, and `drain_seconds`."""
    async with either_gateway.starter(request.param, membership, proxy_servers) as start:
        yield start


@pytest.fixture
async def cell(tmp_path, monkeypatch):
    """Real launchers over the double of upstream."""
    monkeypatch.setattr(api_health, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(draining, "NOTICE_SECONDS", 0.05)
    monkeypatch.setattr(heartbeat, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(warmup, "SETTLE_SECONDS", 0.3)
    for name in ("VLLM_HOST_IP", "SPEAKER_SAMPLES_DIR"):
        monkeypatch.delenv(name, raising=False)
    cell = fake_cells.Cell(tmp_path)
    yield cell
    await cell.kill()
    await waits.until(lambda: not cell.survivors())


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        for name, value in collector.env.items():
            monkeypatch.setenv(name, value)
        yield collector


def _samples():
    return collections.Counter(
        {
            (sample.name, *sample.labels.values()): sample.value
            for family in prometheus_client.REGISTRY.collect()
            for sample in family.samples
        }
    )


@pytest.fixture
def metric_increase():
    """How much a series, given by its name and its labels' values, has grown since the test began."""
    before = _samples()
    return lambda *series: _samples()[series] - before[series]
