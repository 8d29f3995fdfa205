"""The native runtime's connectors: their names, and which keys of a connector's `extra` are their own."""

from collections.abc import Iterator

from omnistage_api import Json, layers, wiring
from omnistage_api.errors import Problem
from omnistage_api.pipeline import PipelineSpec

_NAMES = ("TcpConnector",)


def split(written: Json) -> tuple[wiring.Connector, Json]:
    """A connector of the deploy spec as the link's settings, and the engine's share of `extra`."""
    return wiring.Connector(name=written.get("name")), written.get("extra") or {}


def problems(spec: PipelineSpec) -> Iterator[Problem]:
    for path, layer in layers.deploys(spec):
        for alias, connector in layer.connectors.items():
            if connector.name not in (None, *_NAMES):
                remedy = f"use {' or '.join(_NAMES)}"
                yield Problem(f"{path}.connectors.{alias}.name", f"the native runtime lacks it; {remedy}")
