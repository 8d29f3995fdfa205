"""Attaches a meter to each engine's scheduler, and reports its stats. The hooks only observe calls."""

import functools
import multiprocessing
import os
from collections.abc import Callable, Collection
from typing import Any

from omnistage_runtime.vllm_omni import ipc
from omnistage_runtime.vllm_omni.plugin import diffusion_progress
from omnistage_runtime.vllm_omni.plugin.scheduler_meter import SchedulerMeter


def install() -> None:
    _meter_llm_engines()
    _meter_diffusion_engines()
    if multiprocessing.current_process().name.startswith("DiffusionWorker"):
        diffusion_progress.start_reporting(os.getppid())


def _meter_llm_engines() -> None:
    from vllm.v1.engine.core import EngineCoreProc

    run = EngineCoreProc.run_busy_loop

    @functools.wraps(run)
    def meter_and_run(core: Any) -> None:
        config = core.vllm_config
        scheduler = core.scheduler
        meter = SchedulerMeter(
            config.model_config.stage_id, config.scheduler_config.max_num_seqs, scheduler.requests
        )
        _attach(meter, scheduler, lambda step: step.num_scheduled_tokens)
        run(core)

    EngineCoreProc.run_busy_loop = meter_and_run


def _meter_diffusion_engines() -> None:
    from vllm_omni.diffusion.sched.base_scheduler import BaseScheduler

    initialize = BaseScheduler.initialize

    @functools.wraps(initialize)
    def initialize_and_meter(scheduler: Any, config: Any, **options: Any) -> None:
        initialize(scheduler, config, **options)
        meter = SchedulerMeter(config.stage_id, scheduler.max_num_running_reqs, scheduler._request_states)
        _attach(meter, scheduler, lambda step: step.scheduled_request_ids)
        diffusion_progress.start_reporting(os.getpid())

    BaseScheduler.initialize = initialize_and_meter


def _attach(meter: SchedulerMeter, scheduler: Any, scheduled: Callable[[Any], Collection[str]]) -> None:
    """Wrap three methods that both kinds of scheduler have. `scheduled` returns a step's request ids."""
    add = scheduler.add_request
    schedule = scheduler.schedule
    update = scheduler.update_from_output

    def add_and_record(request: Any) -> Any:
        result = add(request)
        meter.add_request(request.request_id)
        return result

    def schedule_and_record(*arguments: Any, **options: Any) -> Any:
        step = schedule(*arguments, **options)
        if request_ids := scheduled(step):
            meter.begin_step(id(step), request_ids)
        return step

    def record_and_update(step: Any, *arguments: Any, **options: Any) -> Any:
        if scheduled(step):
            meter.finish_step(id(step))
        return update(step, *arguments, **options)

    def report() -> None:
        stats, timings = meter.read()
        ipc.send("engine stats", [f"{stats.pid}/{id(meter)}", stats.model_dump()])
        for timing in timings:
            ipc.send("request timing", timing.model_dump())

    scheduler.add_request = add_and_record
    scheduler.schedule = schedule_and_record
    scheduler.update_from_output = record_and_update
    ipc.report_periodically(report)
