"""The HTTP client: lists a gateway's models, and sends it requests, with retries."""

import asyncio
import contextlib
import io
import json
import mimetypes
import os
import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import aiohttp
import yarl

from omnistage.errors import INVALID, CommandError
from omnistage.generate import tasks
from omnistage.generate.jobs import PromptJob, ServedModel

# A pipeline signals a full queue with 429, so such a request is retried until no request has succeeded for
# this long.
OVERLOAD_SECONDS = 300
# The prompt itself may cause a 503 by crashing a stage, so the retries are limited. This many are enough for
# an outage of one minute.
UNAVAILABLE_RETRIES = 12
_DEFAULT_RETRY_SECONDS = 5
_CONNECT_SECONDS = 30
_KEY_VARIABLE = "OPENAI_API_KEY"


def base_url(argument: str) -> str:
    """Validate the value of `--url`, and return it with `/v1` at its end."""
    with contextlib.suppress(ValueError):
        url = yarl.URL(argument)
        if url.scheme in ("http", "https") and url.host and not url.query and not url.fragment:
            return argument.rstrip("/").removesuffix("/v1") + "/v1"
    raise CommandError(f"--url: {argument!r} is not an address like http://127.0.0.1:8000", INVALID)


async def describe_model(url: str, name: str | None = None) -> ServedModel:
    """Return what `/v1/models` says about the named model, or by default about the first one."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_CONNECT_SECONDS)) as session,
            session.get(f"{url}/models", headers=auth_headers(url)) as response,
        ):
            if response.status == HTTPStatus.UNAUTHORIZED:
                raise CommandError(f"Cannot use {url}: set {_KEY_VARIABLE} to one of its API keys.")
            response.raise_for_status()
            cards = {card["id"]: card for card in json.loads(await response.read())["data"]}
        if name is None:
            name = next(iter(cards), "")
        elif cards and name not in cards:
            raise CommandError(f"--model: {url} serves only {', '.join(map(repr, cards))}.", INVALID)
        card = cards[name]
        return ServedModel(
            name=card["id"], is_native=card.get("runtime") == "native", tasks=card.get("tasks", [])
        )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise CommandError(f"Cannot use {url}: {str(error) or 'it does not respond'}") from None
    except (ValueError, LookupError, TypeError):
        raise CommandError(f"Cannot use {url}: it lists no model at {url}/models") from None


def auth_headers(url: str) -> dict[str, str]:
    """Return the header with the API key, if one is set.

    If the URL has a user name, the key is not sent, because both need the `Authorization` header.
    """
    key = os.environ.get(_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise CommandError(f"{_KEY_VARIABLE} must hold one key, in printable ASCII.", INVALID)
    return {"Authorization": f"Bearer {key}"} if key and yarl.URL(url).user is None else {}


def session() -> aiohttp.ClientSession:
    """Return a session with no limit on connections or response time.

    The command and the gateway have their own limits.
    """
    timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)


class JobSender:
    """Sends the requests of one batch, and retries them after a 429 or a 503."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        clock: Callable[[], float],
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._session = session
        self._url = url
        self._clock = clock
        self._sleep = sleep
        self._headers = auth_headers(url)
        self._overloaded_since: float | None = None

    async def send(self, job: PromptJob) -> tasks.TaskResult:
        """Return the job's result, which has all of its outputs, or raise `BadResponseError`."""
        response = await self._post_with_retries(job)
        try:
            result = await asyncio.to_thread(job.task.parse_response, job.inputs, response)
        except (ValueError, LookupError, TypeError, AttributeError):
            message = f"The response is not what the API defines: {error_message(response)}"
            raise tasks.BadResponseError(message) from None
        for modality in job.file_names:
            if not result.outputs.get(modality):
                raise tasks.BadResponseError(f"The response has no {modality}.")
        return result

    async def _post_with_retries(self, job: PromptJob) -> tasks.RawResponse:
        unavailable_count = 0
        while True:
            status, response = await self._post(job)
            if status == HTTPStatus.OK:
                self._overloaded_since = None
                return response
            if status == HTTPStatus.TOO_MANY_REQUESTS:
                should_retry = self._record_overload() < OVERLOAD_SECONDS
            elif status == HTTPStatus.SERVICE_UNAVAILABLE:
                unavailable_count += 1
                should_retry = unavailable_count <= UNAVAILABLE_RETRIES
            else:
                should_retry = False
            if not should_retry:
                raise tasks.BadResponseError(f"{error_message(response)} (HTTP {status})")
            await self._sleep(retry_after(response))

    def _record_overload(self) -> float:
        """Record a 429, and return the seconds since the first 429 after the last success."""
        if self._overloaded_since is None:
            self._overloaded_since = self._clock()
        return self._clock() - self._overloaded_since

    async def _post(self, job: PromptJob) -> tuple[int, tasks.RawResponse]:
        url = f"{self._url}/{job.task.path}"
        try:
            payload = await asyncio.to_thread(_payload, job)
            async with self._session.post(url, data=payload, headers=self._headers) as response:
                return response.status, tasks.RawResponse(response.headers, await response.read())
        except (aiohttp.ClientError, OSError) as error:
            raise tasks.BadResponseError(f"The request failed: {error}") from None


def _payload(job: PromptJob) -> aiohttp.JsonPayload | aiohttp.FormData:
    if not job.task.is_form:
        return aiohttp.JsonPayload(job.body)
    fields = {key: value if isinstance(value, str) else json.dumps(value) for key, value in job.body.items()}
    form = aiohttp.FormData(fields)
    for field, path in job.uploads:
        # vLLM-Omni tells the kinds of reference apart by their content type.
        content_type, _ = mimetypes.guess_type(path.name)
        form.add_field(field, io.BytesIO(path.read_bytes()), filename=path.name, content_type=content_type)
    return form


def retry_after(response: tasks.RawResponse) -> float:
    """Return the seconds to wait before a retry."""
    value = response.headers.get("Retry-After", "")
    return float(value) if re.fullmatch(r"\d+(\.\d+)?", value) else _DEFAULT_RETRY_SECONDS


def error_message(response: tasks.RawResponse) -> str:
    """Return the message of an OpenAI error, or else the start of the body."""
    with contextlib.suppress(ValueError):
        match json.loads(response.body):
            case {"error": {"message": str(message)}}:
                return message
    return " ".join(response.body[:200].decode(errors="replace").split())
