"""The one client that every side is measured with. It shares their cores, so it only notes what came when."""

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

_PATIENCE_SECONDS = 300


class Answer(NamedTuple):
    asked_at: float
    pieces: list[tuple[float, bytes]]

    @property
    def body(self) -> bytes:
        return b"".join(piece for _, piece in self.pieces)

    def events(self) -> Iterator[tuple[float, Json]]:
        """Each server-sent event, with the time at which it was whole."""
        rest = b""
        for at, piece in self.pieces:
            *events, rest = (rest + piece).split(b"\n\n")
            for event in (json.loads(each[5:]) for each in events if each.startswith(b"data: {")):
                if "error" in event:
                    raise RuntimeError(f"The stream failed: {event}")
                yield at, event


def ask(url: str, bodies: Sequence[Json], within: float = 0, header: str = "") -> list[Answer]:
    """The requests run side by side. Their starts are spread evenly over `within` seconds."""
    return uvloop.run(ask_all(url, bodies, within, header))


def seconds(answers: Sequence[Answer]) -> float:
    """From the first request to the last byte."""
    return max(each.pieces[-1][0] for each in answers) - min(each.asked_at for each in answers)


async def ask_all(url: str, bodies: Sequence[Json], within: float, header: str = "") -> list[Answer]:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        asked = (_ask(URL(url), body, within * n / len(bodies), header) for n, body in enumerate(bodies))
        return await asyncio.gather(*asked)


async def _ask(url: URL, body: Json, delay: float, header: str) -> Answer:
    payload = json.dumps(body)
    head = f"POST {url.path} HTTP/1.1\r\nHost: {url.authority}\r\nContent-Type: application/json\r\n"
    head += f"{header}\r\n" if header else ""
    await asyncio.sleep(delay)
    asked_at, loop = time.monotonic(), asyncio.get_running_loop()
    transport, reader = await loop.create_connection(_Reader, url.host or "", url.port or 0)
    with contextlib.closing(transport):
        transport.write(f"{head}Content-Length: {len(payload)}\r\n\r\n{payload}".encode())
        status = await reader.status
    answer = Answer(asked_at, reader.pieces)
    if status != 200:
        raise RuntimeError(f"{url} answered {status}: {answer.body!r}")
    return answer


class _Reader(asyncio.Protocol):
    """With aiohttp in its place, the client would spend more on a chunk than the gateway does."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.pieces: list[tuple[float, bytes]] = []
        self.status: asyncio.Future[int] = asyncio.Future()
        """Set once the answer is whole."""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, piece: bytes) -> None:
        self.pieces.append((time.monotonic(), piece))

    def on_message_complete(self) -> None:
        self.status.set_result(self._parser.get_status_code())

    def connection_lost(self, error: Exception | None) -> None:
        if not self.status.done():
            self.status.set_exception(error or ConnectionError("The answer was cut"))
