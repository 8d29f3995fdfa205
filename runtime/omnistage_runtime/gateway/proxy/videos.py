"""Lists the video jobs of all cells as one list, with the same paging as vLLM-Omni."""

import asyncio
import itertools
from typing import Literal

import aiohttp
import pydantic
from starlette.datastructures import QueryParams
from starlette.responses import JSONResponse, Response

from omnistage_api import Json
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common import video_api
from omnistage_runtime.gateway.http import error_handlers
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.proxy import sticky_ids
from omnistage_runtime.gateway.proxy.pool import Cell, CellUnavailableError
from omnistage_runtime.gateway.proxy.proxied_request import ProxiedRequest

_LIST_SECONDS = 10
# The memory for each byte of a cell's list: the bytes, the parsed objects, and the gateway's response.
_LIST_COPIES = 10


class _Page(pydantic.BaseModel):
    after: str | None = None
    limit: int | None = pydantic.Field(None, ge=0, le=100)
    order: Literal["asc", "desc"] = "desc"


async def list_jobs(request: ProxiedRequest) -> Response:
    """Respond to `GET /v1/videos`."""
    page = _parse_query(QueryParams(request.scope["query_string"]))
    if page.after is not None:
        sticky_ids.resolve(page.after, request.pool)
    cells = sorted(request.pool.cells.values(), key=lambda cell: cell.name)
    lists = await asyncio.gather(*(_fetch_jobs(request, cell) for cell in cells))
    if all(jobs is None for jobs in lists) and not request.pool.asleep:
        raise CellUnavailableError("No cell responds. Try again shortly; `omnistage status` shows the cells.")
    # Times are whole seconds. The sort is stable, so every gateway breaks ties alike: by cell, then by age.
    jobs = list(itertools.chain.from_iterable(filter(None, lists)))
    jobs.sort(key=lambda job: job["created_at"])
    request.record_status(200)
    return JSONResponse(_select_page(jobs if page.order == "asc" else jobs[::-1], page))


def _parse_query(query: QueryParams) -> _Page:
    try:
        return _Page.model_validate(dict(query))
    except pydantic.ValidationError as error:
        detail = error.errors()[0]
        raise error_handlers.validation_error(detail, detail["loc"]) from None


def _select_page(jobs: list[Json], page: _Page) -> Json:
    if page.after is not None:
        ids = [job["id"] for job in jobs]
        jobs = jobs[ids.index(page.after) + 1 :] if page.after in ids else []
    selected = jobs[: page.limit]
    return video_api.list_page(selected, has_more=len(selected) < len(jobs))


async def _fetch_jobs(request: ProxiedRequest, cell: Cell) -> list[Json] | None:
    """Return all of a cell's jobs, oldest first. Return None if it is starting or dead, and has none."""
    url = cell.url(request.route.path, "order=asc")
    try:
        async with (
            asyncio.timeout(_LIST_SECONDS),
            request.pool.session.get(url, headers=_credentials(request), allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise RequestError(
                    f"The cell {cell.name} rejected the request to list its jobs.", max(response.status, 400)
                )
            budget.reserve(_LIST_COPIES * (response.content_length or 0))
            jobs = (await response.json())["data"]
    except (aiohttp.ClientError, TimeoutError) as error:
        if isinstance(error, aiohttp.ClientConnectorError) or not cell.head.ready:
            return None
        raise CellUnavailableError(
            f"The cell {cell.name} did not list its jobs. Try again shortly."
        ) from error
    return [job | {"id": sticky_ids.to_public(job["id"], cell)} for job in jobs]


def _credentials(request: ProxiedRequest) -> dict[str, str]:
    """Return the client's Authorization header, for a head that checks an API key itself."""
    key = request.headers().get("Authorization")
    return {"Authorization": key} if key else {}
