"""Keeps a number of prompts in progress until all have ended. One that fails does not stop the others."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich import progress
from rich.console import Console

from omnistage.generate import client, output_folder, report, tasks
from omnistage.generate.jobs import Job


class Batch:
    def __init__(self, jobs: Sequence[Job], size: int, output: Path) -> None:
        self._jobs, self._size, self._output = jobs, size, output
        self.results: list[report.Result] = []
        self.failures = 0
        self.seconds = 0.0
        self._console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            disable=not self._console.is_terminal,
        )
        self._row = self._bar.add_task("", total=len(jobs), start=False)

    async def run(self, url: str) -> None:
        waiting, started = iter(self._jobs), time.monotonic()
        self._bar.start_task(self._row)
        try:
            with self._bar:
                async with client.session() as session, asyncio.TaskGroup() as workers:
                    sender = client.Client(session, url, time.monotonic)
                    for _ in self._jobs[: self._size]:
                        workers.create_task(self._work(sender, waiting))
        finally:
            self.seconds = time.monotonic() - started

    async def _work(self, sender: client.Client, waiting: Iterator[Job]) -> None:
        for job in waiting:
            try:
                await self._do(sender, job)
            except (tasks.AnswerError, OSError) as error:
                self.failures += 1
                self._say(job, str(error))
            self._bar.advance(self._row)

    async def _do(self, sender: client.Client, job: Job) -> None:
        started = time.monotonic()
        answer = await sender.answer(job)
        output_folder.write(self._output, {name: answer.outputs[kind] for kind, name in job.outputs.items()})
        self.results.append(report.Result(time.monotonic() - started, answer._replace(outputs={})))
        if answer.cut_short:
            self._say(job, "The answer was cut off at its limit of tokens; --max-tokens sets that.")

    def _say(self, job: Job, message: str) -> None:
        self._console.out(f"{job.place}: {message}", highlight=False)
