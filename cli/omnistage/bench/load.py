"""Keeps a number of requests open, and notes what becomes of each. None is sent twice."""

import asyncio
import collections
import dataclasses
import itertools
import time
from collections.abc import Sequence

import aiohttp

from omnistage.bench.recording import Recorder, Recording
from omnistage.bench.summary import Attempt, Miss
from omnistage.generate import client, tasks
from omnistage.generate.jobs import Job
from omnistage_runtime.gateway.http import media_types

_BUSY, _UNAVAILABLE = 429, 503


@dataclasses.dataclass
class Round:
    """It is filled as requests end, so one that is interrupted keeps what it has."""

    streams: int
    requests: int
    attempts: list[Attempt] = dataclasses.field(default_factory=list)
    client_cpu: float = 0
    """The share of one core that this command used. Near 1, it delays what it measures."""


class Sender:
    def __init__(self, session: aiohttp.ClientSession, url: str, timeout: int) -> None:
        self._session, self._url, self._timeout = session, url, timeout
        self._headers = client.credentials(url)

    async def fill(self, round: Round, jobs: Sequence[Job]) -> None:
        """The jobs are taken in order, and from the start again if they are too few."""
        waiting = collections.deque(itertools.islice(itertools.cycle(jobs), round.requests))
        started, used = time.perf_counter(), time.thread_time()
        try:
            async with asyncio.TaskGroup() as streams:
                for _ in range(min(round.streams, round.requests)):
                    streams.create_task(self._work(waiting, round.attempts))
        finally:
            round.client_cpu = (time.thread_time() - used) / (time.perf_counter() - started)

    async def _work(self, waiting: collections.deque[Job], attempts: list[Attempt]) -> None:
        while waiting:
            sent = time.perf_counter()
            outcome, pause = await self._try(waiting.popleft(), sent)
            attempts.append(Attempt(sent, time.perf_counter(), outcome))
            # Otherwise a stream that is turned away would use up every request in an instant.
            if pause and waiting:
                await asyncio.sleep(min(pause, self._timeout))

    async def _try(self, job: Job, sent: float) -> tuple[Recording | Miss, float]:
        """Also gives the seconds for which the server asks to be left alone."""
        try:
            async with (
                asyncio.timeout(self._timeout),
                self._session.post(
                    f"{self._url}/{job.task.path}",
                    json=job.body,
                    headers=self._headers,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status == 200:
                    return await _record(job, response, sent), 0
                reply = tasks.Reply(response.headers, await response.read())
        except tasks.AnswerError as error:
            return Miss(str(error)), 0
        except aiohttp.ClientPayloadError:
            return Miss("The connection broke before the answer ended."), 0
        except (aiohttp.ClientError, OSError) as error:
            late = f"No whole answer came in {self._timeout} s; --timeout sets that."
            return Miss(late if type(error) is TimeoutError else f"The request failed: {error}"), 0
        miss = Miss(f"{client.complaint(reply)} (HTTP {response.status})".lstrip(), response.status == _BUSY)
        return miss, client.retry_after(reply) if response.status in (_BUSY, _UNAVAILABLE) else 0


async def _record(job: Job, response: aiohttp.ClientResponse, sent: float) -> Recording:
    if response.content_type != media_types.EVENT_STREAM:
        raise tasks.AnswerError(f"The answer is {response.content_type}, and not a stream of events.")
    recorder = Recorder(job)
    async for data in response.content.iter_any():
        recorder.feed(data, time.perf_counter() - sent)
    return recorder.finish(time.perf_counter() - sent)
