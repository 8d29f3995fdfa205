"""Asks pods for their load. A pod runs its owner's code, so it gets little time and no say in where we go."""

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

NOT_A_LOAD = "answered with something other than load figures"
_SECONDS = 2
_MAX_BYTES = 16 << 10


@contextlib.asynccontextmanager
async def connect() -> AsyncIterator[aiohttp.ClientSession]:
    # With a limit on connections, silent pods would use up the time of those that wait behind them.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        headers={"Accept-Encoding": "identity"},
    ) as session:
        yield session


async def ask(
    session: aiohttp.ClientSession, sources: Sequence[ScrapeTarget], kind: type[Load]
) -> dict[ScrapeTarget, Load | str]:
    """Each one's answer, or why there is none, in words that follow the pod's name and never quote it."""
    answers = await asyncio.gather(*(_ask(session, source, kind) for source in sources))
    return dict(zip(sources, answers, strict=True))


async def _ask(session: aiohttp.ClientSession, source: ScrapeTarget, kind: type[Load]) -> Load | str:
    if not source.address:
        return "has no address"
    url = yarl.URL.build(scheme="http", host=source.address, port=source.port, path=load.PATH)
    try:
        async with session.get(url, allow_redirects=False) as response:
            if response.status != 200:
                return f"answered with the status {response.status}"
            data = b""
            async for piece in response.content.iter_chunked(_MAX_BYTES):
                if len(data := data + piece) > _MAX_BYTES:
                    return NOT_A_LOAD
        return kind.model_validate_json(data)
    except (aiohttp.ClientError, OSError):
        return f"does not answer on port {source.port}; a NetworkPolicy may keep the operator out"
    except ValidationError:
        return NOT_A_LOAD
