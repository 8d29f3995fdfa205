import asyncio

import pytest
import uvloop

from hack import paths
from omnistage_api import transports
from omnistage_runtime.connectors import handshake
from tests.connectors import rig

CONNECTORS = [
    transports.SHARED_MEMORY,
    transports.TCP,
    pytest.param(transports.MOONCAKE, marks=pytest.mark.slow),
    pytest.param(transports.NIXL, marks=pytest.mark.slow),
]


def pytest_asyncio_loop_factories(item):
    """Stages run on uvloop. What depends on the loop's ways is checked on asyncio's own as well."""
    both = getattr(item.module, "ON_BOTH_LOOPS", False) and not item.get_closest_marker("processes")
    return {"uvloop": uvloop.new_event_loop} | ({"asyncio": asyncio.SelectorEventLoop} if both else {})


@pytest.fixture
def membership(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    return handshake.Membership("r1", tmp_path / "token")


@pytest.fixture
def libraries(monkeypatch):
    assert paths.CONNECTORS.exists(), f"{paths.CONNECTORS} is missing: run `make test-models`"
    monkeypatch.syspath_prepend(paths.CONNECTORS)


@pytest.fixture(params=CONNECTORS)
def connector(request):
    if request.param in (transports.MOONCAKE, transports.NIXL):
        request.getfixturevalue("libraries")
    return rig.named(request.param)


@pytest.fixture
async def edge(membership, connector):
    async with rig.Edge(membership, connector).listening() as edge:
        yield edge


@pytest.fixture
async def tcp(membership):
    async with rig.Edge(membership, rig.named(transports.TCP)).listening() as edge:
        yield edge
