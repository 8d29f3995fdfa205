"""The HTTP side: asks a gateway what it serves, and sends it requests until they are answered."""

import asyncio
import contextlib
import io
import json
import mimetypes
import os
import re
from collections.abc import Awaitable, Callable

import aiohttp
import yarl

from omnistage.errors import INVALID, CommandError
from omnistage.generate import tasks
from omnistage.generate.jobs import Job, Server
from omnistage_api import Json

# A 429 is the pipeline's way to queue, so it is borne for as long as other prompts get through.
BUSY_SECONDS = 300
# A 503 may be the prompt's own doing, if it kills a stage. This many outlast a minute's outage.
UNAVAILABLE_RETRIES = 12
_DEFAULT_WAIT_SECONDS = 5
_CONNECT_SECONDS = 30
_KEY = "OPENAI_API_KEY"


def base_url(given: str) -> str:
    """With `/v1`, whether or not it was given."""
    with contextlib.suppress(ValueError):
        url = yarl.URL(given)
        if url.scheme in ("http", "https") and url.host and not url.query and not url.fragment:
            return given.rstrip("/").removesuffix("/v1") + "/v1"
    raise CommandError(f"--url: {given!r} is not an address like http://127.0.0.1:8000", INVALID)


async def describe(url: str, model: str | None = None) -> Server:
    """With no `model`, the first that is listed."""
    try:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_CONNECT_SECONDS)) as session:
            async with session.get(f"{url}/models", headers=credentials(url)) as response:
                if response.status == 401:
                    raise CommandError(f"Cannot use {url}: set {_KEY} to one of its API keys.")
                response.raise_for_status()
                cards = {card["id"]: card for card in json.loads(await response.read())["data"]}
            if cards and model is not None and model not in cards:
                raise CommandError(f"--model: {url} serves only {', '.join(map(repr, cards))}.", INVALID)
            card = cards[next(iter(cards), "") if model is None else model]
        return Server(card["id"], card.get("runtime") == "native", card.get("tasks", []))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise CommandError(f"Cannot use {url}: {str(error) or 'it does not answer'}") from None
    except (ValueError, LookupError, TypeError):
        raise CommandError(f"Cannot use {url}: it lists no model at {url}/models") from None


def credentials(url: str) -> dict[str, str]:
    """A user name in the URL takes the same header."""
    key = os.environ.get(_KEY, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CommandError(f"{_KEY} must hold one key, in printable ASCII.", INVALID)
    return {"Authorization": f"Bearer {key}"} if key and yarl.URL(url).user is None else {}


def session() -> aiohttp.ClientSession:
    """With no limit on connections or on an answer's time: the command and the gateway bound those."""
    timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)


class Client:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        clock: Callable[[], float],
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._session, self._url, self._clock, self._sleep = session, url, clock, sleep
        self._headers = credentials(url)
        self._busy_since: float | None = None

    async def answer(self, job: Job) -> tasks.Answer:
        """Raises AnswerError."""
        reply = await self._accepted(job)
        try:
            answer = await asyncio.to_thread(job.task.answer, job.ask, reply)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise tasks.AnswerError(f"The answer is not what the API defines: {complaint(reply)}") from None
        for kind in job.outputs:
            if not answer.outputs.get(kind):
                raise tasks.AnswerError(f"The answer has no {kind}.")
        return answer

    async def _accepted(self, job: Job) -> tasks.Reply:
        outages = 0
        while True:
            status, reply = await self._post(job)
            if status == 200:
                self._busy_since = None
                return reply
            outages += status == 503
            if not (
                self._bears_busy() if status == 429 else status == 503 and outages <= UNAVAILABLE_RETRIES
            ):
                raise tasks.AnswerError(f"{complaint(reply)} (HTTP {status})")
            await self._sleep(retry_after(reply))

    def _bears_busy(self) -> bool:
        if self._busy_since is None:
            self._busy_since = self._clock()
        return self._clock() - self._busy_since < BUSY_SECONDS

    async def _post(self, job: Job) -> tuple[int, tasks.Reply]:
        try:
            content = await asyncio.to_thread(_content, job)
            async with self._session.post(
                f"{self._url}/{job.task.path}", data=content, headers=self._headers
            ) as response:
                return response.status, tasks.Reply(response.headers, await response.read())
        except (aiohttp.ClientError, OSError) as error:
            raise tasks.AnswerError(f"The request failed: {error}") from None


def _content(job: Job) -> aiohttp.JsonPayload | aiohttp.FormData:
    if not job.task.form:
        return aiohttp.JsonPayload(job.body)
    form = aiohttp.FormData(
        {key: value if isinstance(value, str) else json.dumps(value) for key, value in job.body.items()}
    )
    for field, path in job.uploads:
        # vLLM-Omni tells the kinds of reference apart by this.
        kind = mimetypes.guess_type(path.name)[0]
        form.add_field(field, io.BytesIO(path.read_bytes()), filename=path.name, content_type=kind)
    return form


def retry_after(reply: tasks.Reply) -> float:
    wait = reply.headers.get("Retry-After", "")
    return float(wait) if re.fullmatch(r"\d+(\.\d+)?", wait) else _DEFAULT_WAIT_SECONDS


def complaint(reply: tasks.Reply) -> str:
    match _object(reply.body):
        case {"error": {"message": str(message)}}:
            return message
    return " ".join(reply.body[:200].decode(errors="replace").split())


def _object(data: bytes) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(found := json.loads(data), dict):
            return found
    return {}
