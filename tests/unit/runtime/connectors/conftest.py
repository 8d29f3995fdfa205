import asyncio

import pytest
import uvloop

from hack import paths
from omnistage_api.contract import native_connectors
from omnistage_runtime.connectors import handshake
from tests.support.connectors import edges

CONNECTORS = [
    native_connectors.SHARED_MEMORY,
    native_connectors.TCP,
    pytest.param(native_connectors.MOONCAKE, marks=pytest.mark.slow),
    pytest.param(native_connectors.NIXL, marks=pytest.mark.slow),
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
    if request.param in (native_connectors.MOONCAKE, native_connectors.NIXL):
        request.getfixturevalue("libraries")
    return edges.connector_named(request.param)


@pytest.fixture
async def edge(membership, connector):
    async with edges.Edge(membership, connector).listening() as edge:
        yield edge


@pytest.fixture
async def tcp(membership):
    async with edges.Edge(membership, edges.connector_named(native_connectors.TCP)).listening() as edge:
        yield edge
