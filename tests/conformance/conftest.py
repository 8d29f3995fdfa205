import pytest

from tests.conformance import everything
from tests.runtime.conftest import membership, serve, start

__all__ = ["membership", "serve", "start"]


@pytest.fixture
async def pipeline(serve):
    return await serve(everything.manifest())
