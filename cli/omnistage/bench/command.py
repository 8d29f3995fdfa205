"""Checks what can be checked, measures each number of streams in turn, and reports however the run ends."""

import argparse
import asyncio
import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import NamedTuple

import yarl

from omnistage.bench import load, report, summary, text, workload
from omnistage.errors import DOES_NOT_FIT, FAILED, INVALID, CommandError
from omnistage.generate import client, flags, jobs, prompts
from omnistage_runtime.gateway.observability import playback
from omnistage_runtime.launcher import supervision
from omnistage_runtime.process import tuning

_INTERRUPTED = 130
_LEAST_REQUESTS = 20
_REQUESTS_PER_STREAM = 4


class _Step(NamedTuple):
    warmup: load.Round
    counted: load.Round


def bench(options: argparse.Namespace) -> int:
    url, settings = client.base_url(options.url), flags.settings(options)
    workload.check_task(options.task)
    steps = [_step(streams, options) for streams in options.streams]
    given = [] if options.prompts is None else prompts.read(options.prompts)
    server = asyncio.run(client.describe(url, options.model))
    work = workload.make(options.task, server, options.prompts, given, settings)
    tuning.raise_fd_limit()
    supervision.supervise(lambda _: _measure(url, work.jobs, steps, options.timeout), 0)
    if cause := _hopeless(steps[0].warmup):
        raise CommandError(f"Every request of the warm-up failed, with the task {work.task}: {cause}")
    buffer = playback.BUFFER_SECONDS if options.buffer_ms is None else options.buffer_ms / 1000
    found = report.Report(
        url=str(yarl.URL(url).with_user(None)),
        model=server.model,
        task=work.task,
        prompts=options.prompts,
        settings=work.settings,
        buffer_seconds=buffer,
        interrupted=any(len(counted.attempts) < counted.requests for _, counted in steps),
        levels=[report.level(warmup, counted, buffer) for warmup, counted in steps if counted.attempts],
    )
    if options.output == "json":
        print(json.dumps(dataclasses.asdict(found), indent=2))
    else:
        text.show(found)
    return _status(found)


def _step(streams: int, options: argparse.Namespace) -> _Step:
    requests = options.requests or max(_LEAST_REQUESTS, _REQUESTS_PER_STREAM * streams)
    if requests < streams:
        raise CommandError(f"--requests: {requests} cannot keep {streams} streams open.", INVALID)
    warmup = streams if options.warmup is None else options.warmup
    return _Step(load.Round(streams, warmup), load.Round(streams, requests))


async def _measure(url: str, jobs: Sequence[jobs.Job], steps: Sequence[_Step], patience: int) -> None:
    async with client.session() as session:
        sender = load.Sender(session, url, patience)
        for warmup, counted in steps:
            amounts = f"{warmup.requests} to warm up, then {counted.requests} requests"
            print(f"{text.streams(counted.streams)}: {amounts}", file=sys.stderr, flush=True)
            # From the end, so that it does not put the first counted prompts into a cache.
            await sender.fill(warmup, jobs[::-1])
            if _hopeless(steps[0].warmup):
                return
            await sender.fill(counted, jobs)


def _hopeless(warmup: load.Round) -> str | None:
    """The commonest cause, if every request failed. A wrong voice or task shows here."""
    failures = summary.causes(warmup.attempts, refused=False)
    return next(iter(failures), None) if sum(failures.values()) == warmup.requests else None


def _status(found: report.Report) -> int:
    if found.interrupted:
        return _INTERRUPTED
    if any(level.failed for level in found.levels):
        return FAILED
    return DOES_NOT_FIT if any(level.refused for level in found.levels) else 0
