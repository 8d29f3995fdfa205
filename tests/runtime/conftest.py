import asyncio

import pytest

from omnistage_runtime.connectors import handshake
from tests.runtime import heads, inprocess, support


@pytest.fixture
def membership(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    return handshake.Membership("r1", tmp_path / "token")


@pytest.fixture
async def start(membership):
    """Starts a pipeline of doubles. It takes the arguments of `support.manifest`."""
    started = []

    async def start(names=tuple(support.STAGES), without=(), **options):
        started.append(pipeline := inprocess.Pipeline(support.manifest(names, **options), membership))
        await asyncio.gather(*(pipeline.add(name) for name in names if name not in without))
        return pipeline

    yield start
    for pipeline in started:
        await pipeline.close()


@pytest.fixture
async def pipeline(start):
    return await start()


@pytest.fixture
async def site():
    """Makes stand-ins for the heads of cells, and gateways in front of them."""
    yield (site := heads.Site())
    await site.close()
