import asyncio

import pytest
import uvloop

from omnistage_runtime.connectors import handshake
from tests.runtime import fronts, heads, inprocess, support


def pytest_asyncio_loop_factories(item):
    """A gateway runs on uvloop, and the proxy handles sockets in ways that may depend on the loop."""
    if item.path.name.startswith("test_cell_"):
        return {"uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.SelectorEventLoop}


@pytest.fixture
def membership(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    return handshake.Membership("r1", tmp_path / "token")


@pytest.fixture
async def serve(membership):
    """Starts a manifest's gateway, and a replica of each stage but those in `without`."""
    started = []

    async def serve(manifest, without=()):
        started.append(pipeline := inprocess.Pipeline(manifest, membership))
        names = [stage["model_stage"] for stage in manifest["spec"]["topology"]["stages"]]
        await asyncio.gather(*(pipeline.add(name) for name in names if name not in without))
        return pipeline

    yield serve
    for pipeline in started:
        await pipeline.close()


@pytest.fixture
def start(serve):
    """Starts a pipeline of doubles. It takes the arguments of `support.manifest`."""
    return lambda names=tuple(support.STAGES), without=(), **options: serve(
        support.manifest(names, **options), without
    )


@pytest.fixture
async def pipeline(start):
    return await start()


@pytest.fixture
async def site():
    """Makes stand-ins for the heads of cells, and gateways in front of them."""
    yield (site := heads.Site())
    await site.close()


@pytest.fixture(params=["native", "cells"])
async def front(request, membership, site):
    """Starts either gateway. It takes its `Options`, and `drain_seconds`."""
    async with fronts.opening(request.param, membership, site) as start:
        yield start
