import pytest

from tests.chat import support
from tests.runtime.conftest import membership, pipeline, serve, start  # noqa: F401


@pytest.fixture
def stage(serve):  # noqa: F811
    """Starts doubles whose thinker is an Actor with this script."""
    return lambda *script, **options: serve(support.manifest(script, **options))
