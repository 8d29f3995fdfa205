"""The `omnistage generate` command: validates all input, then runs the batch."""

import argparse
import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from omnistage import files, local_pipeline
from omnistage.errors import FAILED, INTERRUPTED, INVALID, CommandError
from omnistage.generate import client, flags, jobs, output_folder, prompts, report
from omnistage.generate.batch import BatchRunner
from omnistage_api.resolved import resolve
from omnistage_runtime.gateway.common import tasks as gateway_tasks
from omnistage_runtime.launcher import supervision

_LOCAL_ONLY_FLAGS = ("stage_overrides", "platform", "logs")


class _Target(NamedTuple):
    """The pipeline that the prompts go to. A local pipeline starts only when `run` is called."""

    model: jobs.ServedModel
    run: Callable[[BatchRunner], None]


def generate(options: argparse.Namespace) -> int:
    if options.file == options.prompts == "-":
        raise CommandError("The manifest and the prompts cannot both come from standard input.", INVALID)
    settings = flags.settings(options)
    all_prompts = prompts.read(options.prompts)
    target = _local_target(options) if options.url is None else _remote_target(options)
    task_name = jobs.choose_task(options.task, target.model, all_prompts)
    all_jobs = jobs.build(task_name, target.model, options.prompts, all_prompts, settings)
    pending = output_folder.pending_jobs(options.output_dir, all_jobs, options.resume, options.overwrite)
    skipped = len(all_jobs) - len(pending)
    print(f"Task: {task_name}. Prompts: {len(pending)} to do, {skipped} done before.", flush=True)
    if not pending:
        return 0

    batch = BatchRunner(pending, options.batch_size, options.output_dir)
    try:
        target.run(batch)
    finally:
        _print_summary(batch, len(pending), options.output_dir)
    if len(batch.completed) + batch.failures < len(pending):
        return INTERRUPTED
    return FAILED if batch.failures else 0


def _local_target(options: argparse.Namespace) -> _Target:
    pipeline = files.single_pipeline(options)
    graph = resolve(pipeline.spec).graph
    model = jobs.ServedModel(
        name=graph.served_model_name, is_native=graph.runtime == "native", tasks=gateway_tasks.offered(graph)
    )

    def run(batch: BatchRunner) -> None:
        local_pipeline.serve(
            pipeline, options, port=0, when_ready=batch.run, should_keep_logs=lambda: batch.failures > 0
        )

    return _Target(model, run)


def _remote_target(options: argparse.Namespace) -> _Target:
    for flag in _LOCAL_ONLY_FLAGS:
        if getattr(options, flag) is not None:
            raise CommandError(f"--{flag.replace('_', '-')} applies only with -f.", INVALID)
    url = client.base_url(options.url)

    def run(batch: BatchRunner) -> None:
        supervision.supervise(lambda _: batch.run(url), 0)

    return _Target(asyncio.run(client.describe_model(url)), run)


def _print_summary(batch: BatchRunner, total: int, folder: Path) -> None:
    done = len(batch.completed)
    if done:
        Console().print(report.table(batch.completed))
    sentences = [f"{done} of {total} written to {folder} in {batch.seconds:.1f} s."]
    if batch.failures:
        sentences.append(f"{batch.failures} failed.")
    if 0 < done < total:
        sentences.append("--resume does the rest.")
    print(*sentences)
