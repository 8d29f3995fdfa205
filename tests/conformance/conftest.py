import pytest

from tests.conformance import everything
from tests.runtime.conftest import front, membership, serve, site, start

__all__ = ["front", "membership", "serve", "site", "start"]


@pytest.fixture
async def pipeline(serve):
    return await serve(everything.manifest())
