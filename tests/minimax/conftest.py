import pytest

from tests.minimax import tiny
from tests.runtime.conftest import membership, serve

__all__ = ["membership", "serve"]


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return tiny.make(tmp_path_factory.mktemp("minimax"))
