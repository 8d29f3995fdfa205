"""Checks everything that can be checked, then runs the batch on a local or a served pipeline."""

import argparse
import asyncio
from collections.abc import Callable

from rich.console import Console

from omnistage import files, local_pipeline
from omnistage.errors import FAILED, INVALID, CommandError
from omnistage.generate import client, flags, output_folder, prompts, report
from omnistage.generate import jobs as generate_jobs
from omnistage.generate.batch import Batch
from omnistage_api.resolved import resolve
from omnistage_runtime.gateway.common import tasks as gateway_tasks
from omnistage_runtime.launcher import supervision

_INTERRUPTED = 130
_LOCAL_FLAGS = ("stage_overrides", "platform", "logs")

_Target = tuple[generate_jobs.Server, Callable[[Batch], None]]


def generate(options: argparse.Namespace) -> int:
    if options.file == options.prompts == "-":
        raise CommandError("The manifest and the prompts cannot both come from standard input.", INVALID)
    settings, given = flags.settings(options), prompts.read(options.prompts)
    server, run = _local(options) if options.url is None else _served(options)
    task = generate_jobs.task_name(options.task, server, given)
    everything = generate_jobs.jobs(task, server, options.prompts, given, settings)
    jobs = output_folder.pending(options.output_dir, everything, options.resume, options.overwrite)
    print(f"Task: {task}. Prompts: {len(jobs)} to do, {len(everything) - len(jobs)} done before.", flush=True)
    if not jobs:
        return 0
    batch = Batch(jobs, options.batch_size, options.output_dir)
    try:
        run(batch)
    finally:
        _summarise(batch, len(jobs), options)
    if len(batch.results) + batch.failures < len(jobs):
        return _INTERRUPTED
    return FAILED if batch.failures else 0


def _local(options: argparse.Namespace) -> _Target:
    pipeline = files.single_pipeline(options)
    graph = resolve(pipeline.spec).graph
    server = generate_jobs.Server(
        graph.served_model_name, graph.runtime == "native", gateway_tasks.offered(graph)
    )
    return server, lambda batch: local_pipeline.serve(
        pipeline, options, 0, batch.run, lambda: batch.failures > 0
    )


def _served(options: argparse.Namespace) -> _Target:
    for flag in _LOCAL_FLAGS:
        if getattr(options, flag) is not None:
            raise CommandError(f"--{flag.replace('_', '-')} applies only with -f.", INVALID)
    url = client.base_url(options.url)
    return asyncio.run(client.describe(url)), lambda batch: supervision.supervise(lambda _: batch.run(url), 0)


def _summarise(batch: Batch, total: int, options: argparse.Namespace) -> None:
    done = len(batch.results)
    if done:
        Console().print(report.table(batch.results))
    print(f"{done} of {total} written to {options.output_dir} in {batch.seconds:.1f} s.", end="")
    print(
        f" {batch.failures} failed." * bool(batch.failures) + " --resume does the rest." * (0 < done < total)
    )
