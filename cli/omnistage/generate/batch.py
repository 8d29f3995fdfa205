"""Runs the jobs, several at a time. A job that fails does not stop the others."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich import progress
from rich.console import Console

from omnistage.generate import client, output_folder, report, tasks
from omnistage.generate.jobs import PromptJob


class BatchRunner:
    """Keeps `size` jobs in flight until all have ended, writes their outputs, and shows a progress bar.

    Its attributes are valid even if the run is interrupted.
    """

    def __init__(self, jobs: Sequence[PromptJob], size: int, folder: Path) -> None:
        self.completed: list[report.CompletedJob] = []
        self.failures = 0
        self.seconds = 0.0
        self._jobs = jobs
        self._size = size
        self._folder = folder
        self._console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            disable=not self._console.is_terminal,
        )
        self._bar_id = self._bar.add_task("", total=len(jobs), start=False)

    async def run(self, url: str) -> None:
        waiting = iter(self._jobs)
        started = time.monotonic()
        self._bar.start_task(self._bar_id)
        try:
            with self._bar:
                async with client.session() as session, asyncio.TaskGroup() as workers:
                    sender = client.JobSender(session, url, time.monotonic)
                    for _ in range(min(self._size, len(self._jobs))):
                        workers.create_task(self._work(sender, waiting))
        finally:
            self.seconds = time.monotonic() - started

    async def _work(self, sender: client.JobSender, waiting: Iterator[PromptJob]) -> None:
        for job in waiting:
            try:
                await self._run_job(sender, job)
            except (tasks.BadResponseError, OSError) as error:
                self.failures += 1
                self._print(job, str(error))
            self._bar.advance(self._bar_id)

    async def _run_job(self, sender: client.JobSender, job: PromptJob) -> None:
        started = time.monotonic()
        result = await sender.send(job)
        contents = {name: result.outputs[modality] for modality, name in job.file_names.items()}
        output_folder.write(self._folder, contents)
        # The outputs are dropped, so that memory does not grow with the number of prompts.
        self.completed.append(report.CompletedJob(time.monotonic() - started, result._replace(outputs={})))
        if result.is_truncated:
            self._print(job, "The response was cut off at its token limit; --max-tokens sets that limit.")

    def _print(self, job: PromptJob, message: str) -> None:
        self._console.out(f"{job.location}: {message}", highlight=False)
