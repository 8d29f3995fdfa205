import pytest

from tests.support.chat import support


@pytest.fixture
def stage(serve):
    """Starts doubles whose thinker is an Actor with this script."""
    return lambda *script, **options: serve(support.manifest(script, **options))
