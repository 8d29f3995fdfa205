"""A native pipeline of doubles that serves every route."""

import pytest

from tests.support.runtime import all_routes


@pytest.fixture
async def pipeline(serve):
    return await serve(all_routes.manifest())
