"""Ids that say which cell holds the thing, so that any gateway can find it with no shared state.

A client sees upstream's id, a dot, and the cell's name. The name is only ever looked up among the cells that
discovery has found, so an id cannot make the gateway dial anything else.
"""

import msgspec

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common import video_api
from omnistage_runtime.gateway.proxy.pool import Cell, CellPool, CellUnavailableError

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def to_public(inner: str, cell: Cell) -> str:
    return f"{inner}.{cell.name}"


def resolve(public_id: str, pool: CellPool) -> tuple[str, Cell]:
    """Upstream's id, and the cell that knows it."""
    inner, _, name = public_id.partition(".")
    if not inner or not name:
        raise video_api.malformed_id_error(public_id)
    if cell := pool.cells.get(name):
        return inner, cell
    if not pool.cells and not pool.has_been_ready.is_set():
        raise CellUnavailableError("The gateway has found no cell yet. Try again shortly.")
    raise RequestError(
        f"The cell {name} is gone, with its jobs and sessions. Start anew.", 410, code="cell_gone"
    )


def rewrite_id(document: bytes, field: str, cell: Cell) -> bytes:
    """The JSON object with the id in that field made public. Anything else is returned as it is."""
    try:
        fields = _FIELDS.decode(document)
        inner = msgspec.json.decode(fields[field], type=str)
    except (msgspec.DecodeError, KeyError):
        return document
    return msgspec.json.encode(fields | {field: to_public(inner, cell)})
