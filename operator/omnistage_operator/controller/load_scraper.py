"""Scrapes `/load` from stage pods and gateway pods.

A pod runs its owner's code. So a response is limited in time and size, and redirects are not followed.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import TypeVar

import aiohttp
import yarl
from pydantic import BaseModel, ValidationError

from omnistage_api.contract import load
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget

Load = TypeVar("Load", bound=BaseModel)

NOT_A_LOAD = "responded with something other than load figures"
_TIMEOUT_SECONDS = 2
_MAX_BYTES = 16 << 10


@contextlib.asynccontextmanager
async def connect() -> AsyncIterator[aiohttp.ClientSession]:
    """Open the HTTP session for `ask`."""
    # With a limit on connections, pods that do not respond would use up the time of those behind them.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        headers={"Accept-Encoding": "identity"},
    ) as session:
        yield session


async def ask(
    session: aiohttp.ClientSession, targets: Sequence[ScrapeTarget], kind: type[Load]
) -> dict[ScrapeTarget, Load | str]:
    """Return each pod's load, or why there is none, in a clause that follows its name and never quotes it."""
    responses = await asyncio.gather(*(_ask(session, target, kind) for target in targets))
    return dict(zip(targets, responses, strict=True))


async def _ask(session: aiohttp.ClientSession, target: ScrapeTarget, kind: type[Load]) -> Load | str:
    if not target.address:
        return "has no address"
    url = yarl.URL.build(scheme="http", host=target.address, port=target.port, path=load.PATH)
    try:
        async with session.get(url, allow_redirects=False) as response:
            if response.status != 200:
                return f"responded with the status {response.status}"
            data = b""
            async for piece in response.content.iter_chunked(_MAX_BYTES):
                data += piece
                if len(data) > _MAX_BYTES:
                    return NOT_A_LOAD
        return kind.model_validate_json(data)
    except (aiohttp.ClientError, OSError):
        return f"does not respond on port {target.port}; a NetworkPolicy may keep the operator out"
    except ValidationError:
        return NOT_A_LOAD
