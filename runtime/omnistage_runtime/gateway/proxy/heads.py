"""Reads the heads of a pipeline's cells out of EndpointSlices."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.contract import cell_member
from omnistage_runtime.gateway.common import endpoint_slices


class HeadEndpoint(NamedTuple):
    name: str
    """What every gateway calls the cell: in a cluster, the name of its head pod."""
    host: str
    port: int
    ready: bool = True
    own_revision: bool = True
    """Whether it is of this gateway's revision. The others are asked only about what they already hold."""
    load_port: int | None = None
    """Where its launcher answers, if it has one."""


def from_slices(slices: Iterable[Json], service: str) -> list[HeadEndpoint]:
    """One for each pod. Slices may repeat a pod, as while it moves from one to another."""
    found = sorted(_all(slices, service), key=lambda head: (head.own_revision, head.ready, head.host))
    return list({head.name: head for head in found}.values())


def _all(slices: Iterable[Json], service: str) -> Iterator[HeadEndpoint]:
    for piece in slices:
        own = piece["metadata"].get("labels", {}).get(endpoint_slices.SERVICE_LABEL) == service
        ports = [
            port["port"] for port in piece.get("ports") or [] if port.get("name") == cell_member.API_PORT_NAME
        ]
        for port in ports:
            for entry in piece.get("endpoints") or []:
                if pod := entry.get("targetRef"):
                    yield HeadEndpoint(
                        pod["name"], entry["addresses"][0], port, _ready(entry), own, cell_member.STATUS_PORT
                    )


def _ready(entry: Json) -> bool:
    # A Service that publishes unready addresses calls every endpoint `ready`.
    state = entry.get("conditions", {})
    return bool(state.get("ready", True) and state.get("serving", True) and not state.get("terminating"))
