"""Engines run a stage's model. A built-in one is imported only by the stage that uses it."""

from omnistage_runtime.engines.base import Context, Engine

__all__ = ["Context", "Engine"]
