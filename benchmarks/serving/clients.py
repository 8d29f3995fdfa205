"""The HTTP client that every server is measured with.

It runs on the same cores as the server, so it only records when each piece of a response arrives.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import httptools
import uvloop
from yarl import URL

from omnistage_api import Json

_TIMEOUT_SECONDS = 300


class TimedResponse(NamedTuple):
    """When a request was sent, and each piece of its response's body with its time of arrival."""

    sent_at: float
    pieces: list[tuple[float, bytes]]

    @property
    def body(self) -> bytes:
        return b"".join(piece for _, piece in self.pieces)

    def events(self) -> Iterator[tuple[float, Json]]:
        """Yield each server-sent event, with the time at which its last byte arrived."""
        rest = b""
        for at, piece in self.pieces:
            *blocks, rest = (rest + piece).split(b"\n\n")
            for block in blocks:
                if not block.startswith(b"data: {"):
                    continue
                event = json.loads(block.removeprefix(b"data:"))
                if "error" in event:
                    raise RuntimeError(f"The stream failed: {event}")
                yield at, event


def send(url: str, bodies: Sequence[Json], within: float = 0, header: str = "") -> list[TimedResponse]:
    """Send the requests concurrently. Their starts are spread evenly over `within` seconds."""
    return uvloop.run(send_all(url, bodies, within, header))


def elapsed_seconds(responses: Sequence[TimedResponse]) -> float:
    """Return the time from the first request to the last byte."""
    last_byte_at = max(response.pieces[-1][0] for response in responses)
    return last_byte_at - min(response.sent_at for response in responses)


async def send_all(url: str, bodies: Sequence[Json], within: float, header: str = "") -> list[TimedResponse]:
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        requests = (
            _send_one(URL(url), body, within * n / len(bodies), header) for n, body in enumerate(bodies)
        )
        return await asyncio.gather(*requests)


async def _send_one(url: URL, body: Json, delay: float, header: str) -> TimedResponse:
    payload = json.dumps(body)
    head = f"POST {url.path} HTTP/1.1\r\nHost: {url.authority}\r\nContent-Type: application/json\r\n"
    head += f"{header}\r\n" if header else ""
    await asyncio.sleep(delay)
    sent_at = time.monotonic()
    loop = asyncio.get_running_loop()
    transport, reader = await loop.create_connection(_Reader, url.host or "", url.port or 0)
    with contextlib.closing(transport):
        transport.write(f"{head}Content-Length: {len(payload)}\r\n\r\n{payload}".encode())
        status = await reader.status
    response = TimedResponse(sent_at, reader.pieces)
    if status != 200:
        raise RuntimeError(f"{url} returned {status}: {response.body!r}")
    return response


class _Reader(asyncio.Protocol):
    """Reads one response. With aiohttp, the client would spend more CPU on a chunk than the gateway does."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.pieces: list[tuple[float, bytes]] = []
        self.status: asyncio.Future[int] = asyncio.Future()
        """It is set once the response is complete."""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, piece: bytes) -> None:
        self.pieces.append((time.monotonic(), piece))

    def on_message_complete(self) -> None:
        self.status.set_result(self._parser.get_status_code())

    def connection_lost(self, error: Exception | None) -> None:
        if not self.status.done():
            self.status.set_exception(error or ConnectionError("The response ended early"))
