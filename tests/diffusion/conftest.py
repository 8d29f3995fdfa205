from tests.runtime.conftest import membership, serve

__all__ = ["membership", "serve"]
