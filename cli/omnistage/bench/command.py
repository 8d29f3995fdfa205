"""The `omnistage bench` command: measures each concurrency level in turn, and reports even if interrupted."""

import argparse
import asyncio
import dataclasses
import json
import sys
from collections.abc import Sequence
from typing import NamedTuple

import yarl

from omnistage.bench import report, summary, text, workload
from omnistage.bench.load_generator import BenchPhase, LoadGenerator
from omnistage.errors import DOES_NOT_FIT, FAILED, INTERRUPTED, INVALID, CommandError
from omnistage.generate import client, flags, prompts
from omnistage.generate.jobs import PromptJob
from omnistage_runtime.gateway.observability import playback
from omnistage_runtime.launcher import supervision
from omnistage_runtime.process import tuning

_DEFAULT_MIN_REQUESTS = 20
_DEFAULT_REQUESTS_PER_STREAM = 4


class _Level(NamedTuple):
    """The two phases of one concurrency level."""

    warmup: BenchPhase
    measured: BenchPhase


def bench(options: argparse.Namespace) -> int:
    url = client.base_url(options.url)
    settings = flags.settings(options)
    workload.check_task(options.task)
    levels = [_level(streams, options) for streams in options.streams]
    user_prompts = [] if options.prompts is None else prompts.read(options.prompts)
    model = asyncio.run(client.describe_model(url, options.model))
    work = workload.build(options.task, model, options.prompts, user_prompts, settings)

    tuning.raise_fd_limit()
    supervision.supervise(lambda _: _measure(url, work.jobs, levels, options.timeout), 0)
    if cause := _cause_if_all_failed(levels[0].warmup):
        raise CommandError(f"Every request of the warm-up failed, with the task {work.task}: {cause}")

    buffer_seconds = playback.BUFFER_SECONDS if options.buffer_ms is None else options.buffer_ms / 1000
    result = report.BenchReport(
        url=str(yarl.URL(url).with_user(None)),
        model=model.name,
        task=work.task,
        prompts=options.prompts,
        settings=work.settings,
        buffer_seconds=buffer_seconds,
        interrupted=any(len(measured.samples) < measured.requests for _, measured in levels),
        levels=[
            report.level(warmup, measured, buffer_seconds) for warmup, measured in levels if measured.samples
        ],
    )
    if options.output == "json":
        print(json.dumps(dataclasses.asdict(result), indent=2))
    else:
        text.print_report(result)
    return _exit_code(result)


def _level(streams: int, options: argparse.Namespace) -> _Level:
    request_count = options.requests or max(_DEFAULT_MIN_REQUESTS, _DEFAULT_REQUESTS_PER_STREAM * streams)
    if request_count < streams:
        raise CommandError(f"--requests: {request_count} cannot keep {streams} streams open.", INVALID)
    warmup_requests = streams if options.warmup is None else options.warmup
    return _Level(BenchPhase(streams, warmup_requests), BenchPhase(streams, request_count))


async def _measure(
    url: str, jobs: Sequence[PromptJob], levels: Sequence[_Level], timeout_seconds: int
) -> None:
    async with client.session() as session:
        generator = LoadGenerator(session, url, timeout_seconds)
        for warmup, measured in levels:
            amounts = f"{warmup.requests} to warm up, then {measured.requests} requests"
            print(f"{text.stream_count(measured.streams)}: {amounts}", file=sys.stderr, flush=True)
            # The warm-up takes prompts from the end, so that the first measured prompts are not cached.
            await generator.run(warmup, jobs[::-1])
            if _cause_if_all_failed(levels[0].warmup):
                return
            await generator.run(measured, jobs)


def _cause_if_all_failed(phase: BenchPhase) -> str | None:
    """Return the most common cause if every request failed, as happens with a wrong voice or task."""
    failures = summary.count_causes(phase.samples, rejected=False)
    if sum(failures.values()) < phase.requests:
        return None
    return next(iter(failures), None)


def _exit_code(result: report.BenchReport) -> int:
    if result.interrupted:
        return INTERRUPTED
    if any(level.failed for level in result.levels):
        return FAILED
    return DOES_NOT_FIT if any(level.refused for level in result.levels) else 0
