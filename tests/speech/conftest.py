from tests.runtime.conftest import membership, pipeline, serve, start  # noqa: F401
