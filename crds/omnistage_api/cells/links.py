"""Gives each edge of a cell the connector that suits the pods at its ends.

Shared memory between pods starts, looks healthy, and hangs every request. So it stays inside a pod, a network
connector that the user chose is kept, and any other edge that leaves a pod gets Omnistage's own.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from omnistage_api import Json, scalars
from omnistage_api.cells import traffic, transports
from omnistage_api.cells.member import CONNECTOR
from omnistage_api.cells.traffic import Edge
from omnistage_api.cells.transports import SHARED_MEMORY

Shape = Sequence[Collection[int]]
"""The stage ids of each pod of a cell."""


class Link(NamedTuple):
    edge: Edge
    connector: str
    extra: Json
    change: str | None = None
    """How and why that differs from the deploy spec."""


def of(edges: Sequence[Edge], shape: Shape, rdma: bool) -> list[Link]:
    """One for each edge that has a connector."""
    return [link for chain in traffic.chains(edges) for link in _linked(chain, shape, rdma)]


def crosses(edge: Edge, shape: Shape) -> bool:
    """Also true of neighbours in one pod if either has a replica elsewhere, as the head pairs them freely."""
    return sum(edge.sender.id in pod or edge.receiver.id in pod for pod in shape) > 1


def unfitness(chain: Sequence[Edge]) -> str | None:
    """Why the connector that the user chose cannot serve these edges, wherever their stages are."""
    names = sorted({str(edge.connector) for edge in chain if edge.chosen})
    middle = f"{chain[0].receiver.name} receives and sends through one connector"
    if len(names) > 1:
        return f"{middle}, but its edges name {' and '.join(names)}"
    for name in names:
        if len(chain) > 1 and not transports.of(name).relays:
            return f"{middle}, and {name} can only do one of the two"
        if not transports.of(name).feeds_diffusion and any(edge.feeds_diffusion for edge in chain):
            return f"{name} cannot carry a payload into a diffusion stage"
    return None


def _linked(chain: list[Edge], shape: Shape, rdma: bool) -> Iterator[Link]:
    split = any(crosses(edge, shape) for edge in chain)
    unfit = unfitness(chain)
    chosen = None if unfit else next((edge for edge in chain if edge.chosen), None)
    for edge in chain:
        name, relayed = edge.connector or SHARED_MEMORY, "a stage receives and sends through one connector"
        if edge.chosen and chosen:
            yield _kept(edge, transports.fitted(name, edge.extra, rdma=rdma, crosses=split))
        elif chosen:
            extra = _lent(chosen) | transports.model_settings(name, edge.extra)
            lent = str(chosen.connector)
            yield _swapped(edge, lent, transports.fitted(lent, extra, rdma=rdma, crosses=split), relayed)
        elif split:
            why = "it runs between pods" if crosses(edge, shape) else relayed
            yield _swapped(edge, CONNECTOR, transports.ours(name, edge.extra), why)
        elif name != SHARED_MEMORY:
            why = unfit or "it stays inside one pod"
            yield _swapped(edge, SHARED_MEMORY, transports.model_settings(name, edge.extra), why)
        elif edge.connector:
            yield Link(edge, name, edge.extra)


def _lent(edge: Edge) -> Json:
    """The settings of its transport alone."""
    models = transports.model_settings(str(edge.connector), edge.extra)
    return {key: value for key, value in edge.extra.items() if key not in models}


def _swapped(edge: Edge, connector: str, extra: Json, why: str) -> Link:
    before = edge.connector or SHARED_MEMORY
    return Link(
        edge, connector, extra, f"The edge {edge.title} uses {connector} in place of {before}: {why}."
    )


def _kept(edge: Edge, extra: Json) -> Link:
    edits = [f"{key}: {scalars.as_text(new)}" for key, new in extra.items() if _differs(edge, key, new)]
    edits += [f"no {key}" for key in edge.extra if key not in extra]
    change = f"The edge {edge.title} keeps {edge.connector}, with {', '.join(edits)}."
    return Link(edge, str(edge.connector), extra, change if edits else None)


def _differs(edge: Edge, key: str, value: object) -> bool:
    return key not in edge.extra or edge.extra[key] != value
