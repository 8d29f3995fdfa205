"""Lists the video jobs of all cells as one list, paged as upstream pages its own."""

import asyncio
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
# The bytes of a list, its objects, and the response that is made of them.
_LIST_COPIES = 10


class _Page(pydantic.BaseModel):
    after: str | None = None
    limit: int | None = pydantic.Field(None, ge=0, le=100)
    order: Literal["asc", "desc"] = "desc"


async def list_jobs(call: ProxiedRequest) -> Response:
    page = _page(QueryParams(call.scope["query_string"]))
    if page.after is not None:
        sticky_ids.resolve(page.after, call.pool)
    cells = sorted(call.pool.cells.values(), key=lambda cell: cell.name)
    held = await asyncio.gather(*(_jobs(call, cell) for cell in cells))
    if all(jobs is None for jobs in held) and not call.pool.asleep:
        raise CellUnavailableError("No cell answers. Try again shortly; `omnistage status` shows the cells.")
    # Times are whole seconds. The sort is stable, so every gateway breaks ties alike: by cell, then by age.
    jobs = sorted((job for jobs in held for job in jobs or []), key=lambda job: job["created_at"])
    call.record_status(200)
    return JSONResponse(_select_page(jobs if page.order == "asc" else jobs[::-1], page))


def _page(query: QueryParams) -> _Page:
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


async def _jobs(call: ProxiedRequest, cell: Cell) -> list[Json] | None:
    """All of a cell's jobs, oldest first, or None if it is starting or dead, and so has none."""
    url = cell.url(call.route.path, "order=asc")
    try:
        async with (
            asyncio.timeout(_LIST_SECONDS),
            call.pool.session.get(url, headers=_credentials(call), allow_redirects=False) as answer,
        ):
            if answer.status != 200:
                raise RequestError(f"The cell {cell.name} refused to list its jobs.", max(answer.status, 400))
            budget.reserve(_LIST_COPIES * (answer.content_length or 0))
            jobs = (await answer.json())["data"]
    except (aiohttp.ClientError, TimeoutError) as error:
        if isinstance(error, aiohttp.ClientConnectorError) or not cell.head.ready:
            return None
        raise CellUnavailableError(
            f"The cell {cell.name} did not list its jobs. Try again shortly."
        ) from error
    return [job | {"id": sticky_ids.to_public(job["id"], cell)} for job in jobs]


def _credentials(call: ProxiedRequest) -> dict[str, str]:
    """For heads that were given an API key."""
    return {"Authorization": key} if (key := call.headers().get("Authorization")) else {}
