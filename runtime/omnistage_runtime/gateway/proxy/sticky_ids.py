"""Ids that name the cell that holds a job or a session, so that gateways need no shared state.

A client sees vLLM-Omni's id, a dot, and the cell's name. The name is only looked up among the cells that
discovery has found, so an id cannot make the gateway connect to anything else.
"""

import msgspec

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common import video_api
from omnistage_runtime.gateway.proxy.pool import Cell, CellPool, CellUnavailableError

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def to_public(vllm_omni_id: str, cell: Cell) -> str:
    """Return the id that a client sees for one of this cell's ids."""
    return f"{vllm_omni_id}.{cell.name}"


def resolve(public_id: str, pool: CellPool) -> tuple[str, Cell]:
    """Return vLLM-Omni's id and the cell that holds it. Raises a 404, a 410 or a 503 if there is none."""
    vllm_omni_id, _, name = public_id.partition(".")
    if not vllm_omni_id or not name:
        raise video_api.malformed_id_error(public_id)
    if cell := pool.cells.get(name):
        return vllm_omni_id, cell
    if not pool.cells and not pool.has_been_ready.is_set():
        raise CellUnavailableError("The gateway has found no cell yet. Try again shortly.")
    raise RequestError(
        f"The cell {name} is gone, with its jobs and sessions. Create a new one.", 410, code="cell_gone"
    )


def rewrite_id(document: bytes, field: str, cell: Cell) -> bytes:
    """Add the cell's name to the id in a JSON object's `field`. Any other document is returned unchanged."""
    try:
        fields = _FIELDS.decode(document)
        vllm_omni_id = msgspec.json.decode(fields[field], type=str)
    except (msgspec.DecodeError, KeyError):
        return document
    return msgspec.json.encode(fields | {field: to_public(vllm_omni_id, cell)})
