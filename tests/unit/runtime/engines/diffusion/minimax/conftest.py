import pytest

from tests.support.minimax import tiny


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return tiny.make(tmp_path_factory.mktemp("minimax"))
