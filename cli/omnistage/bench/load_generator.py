"""Keeps a number of requests in flight, and records the outcome of each. No request is retried."""

import asyncio
import collections
import dataclasses
import itertools
import time
from collections.abc import Sequence
from http import HTTPStatus

import aiohttp

from omnistage.bench.recording import Recording, StreamRecorder
from omnistage.bench.summary import FailedRequest, RequestSample
from omnistage.generate import client, tasks
from omnistage.generate.jobs import PromptJob
from omnistage_runtime.gateway.http import media_types


@dataclasses.dataclass
class BenchPhase:
    """A number of requests to send at one concurrency, and their results.

    A sample is added as each request ends, so a phase that is interrupted keeps its samples so far.
    """

    streams: int
    requests: int
    samples: list[RequestSample] = dataclasses.field(default_factory=list)
    client_cpu: float = 0
    """The fraction of one core that this command used. If it is near 1, the command itself delays the
    responses that it measures."""


class LoadGenerator:
    """A closed-loop load generator: each stream sends its next request when its previous one has ended."""

    def __init__(self, session: aiohttp.ClientSession, url: str, timeout_seconds: int) -> None:
        self._session = session
        self._url = url
        self._timeout_seconds = timeout_seconds
        self._headers = client.auth_headers(url)

    async def run(self, phase: BenchPhase, jobs: Sequence[PromptJob]) -> None:
        """Send the requests of `phase`. The jobs are used in order, and repeated if there are too few."""
        waiting = collections.deque(itertools.islice(itertools.cycle(jobs), phase.requests))
        started = time.perf_counter()
        cpu_at_start = time.thread_time()
        try:
            async with asyncio.TaskGroup() as streams:
                for _ in range(min(phase.streams, phase.requests)):
                    streams.create_task(self._run_stream(waiting, phase.samples))
        finally:
            phase.client_cpu = (time.thread_time() - cpu_at_start) / (time.perf_counter() - started)

    async def _run_stream(self, waiting: collections.deque[PromptJob], samples: list[RequestSample]) -> None:
        while waiting:
            sent_at = time.perf_counter()
            outcome, retry_after = await self._send(waiting.popleft(), sent_at)
            samples.append(RequestSample(sent_at, time.perf_counter(), outcome))
            # Without the pause, a stream whose requests are rejected would use up all the remaining requests
            # at once.
            if retry_after and waiting:
                await asyncio.sleep(min(retry_after, self._timeout_seconds))

    async def _send(self, job: PromptJob, sent_at: float) -> tuple[Recording | FailedRequest, float]:
        """Return the outcome of one request, and the seconds that the server asks the client to wait."""
        url = f"{self._url}/{job.task.path}"
        try:
            async with (
                asyncio.timeout(self._timeout_seconds),
                self._session.post(
                    url, json=job.body, headers=self._headers, allow_redirects=False
                ) as response,
            ):
                if response.status == HTTPStatus.OK:
                    return await _record(job, response, sent_at), 0
                error_response = tasks.RawResponse(response.headers, await response.read())
        except (tasks.BadResponseError, aiohttp.ClientError, OSError) as error:
            return FailedRequest(self._describe(error)), 0

        cause = f"{client.error_message(error_response)} (HTTP {response.status})".lstrip()
        is_rejected = response.status == HTTPStatus.TOO_MANY_REQUESTS
        should_wait = is_rejected or response.status == HTTPStatus.SERVICE_UNAVAILABLE
        return FailedRequest(cause, is_rejected), client.retry_after(error_response) if should_wait else 0

    def _describe(self, error: Exception) -> str:
        if isinstance(error, tasks.BadResponseError):
            return str(error)
        if isinstance(error, aiohttp.ClientPayloadError):
            return "The connection broke before the response ended."
        # aiohttp's connection time-out is a subclass, and is not the limit that --timeout sets.
        if type(error) is TimeoutError:
            return (
                f"The response was not complete after {self._timeout_seconds} s; --timeout sets that limit."
            )
        return f"The request failed: {error}"


async def _record(job: PromptJob, response: aiohttp.ClientResponse, sent_at: float) -> Recording:
    if response.content_type != media_types.EVENT_STREAM:
        raise tasks.BadResponseError(f"The response is {response.content_type}, and not a stream of events.")
    recorder = StreamRecorder(job)
    async for data in response.content.iter_any():
        recorder.feed(data, time.perf_counter() - sent_at)
    return recorder.finish(time.perf_counter() - sent_at)
