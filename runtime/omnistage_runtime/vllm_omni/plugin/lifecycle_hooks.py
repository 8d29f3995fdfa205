"""Tells the launcher what vLLM-Omni keeps to itself: its stages, their loading and deaths, their work.

A headless command has no endpoint, logs that a replica is up before it has loaded, and may outlive its
engine. Without a launcher, none is installed.
"""

import atexit
import functools
import logging
import multiprocessing.connection
import multiprocessing.process
import os
import threading
import time
from typing import Any

from omnistage_runtime.vllm_omni import ipc
from omnistage_runtime.vllm_omni.plugin import scheduler_hooks

# How the names of upstream's processes begin. It also starts helpers that are meant to end.
_ENGINES = ("StageEngineCoreProc", "StageDiffusionProc")
_VITAL = (*_ENGINES, "VllmWorker", "DiffusionWorker", "OmniCoordinator", "VLLM_DP_Coordinator")
# What an engine logs as it gives up, by its logger's name.
_LAST_WORDS = {
    "vllm_omni.engine.stage_engine_core_proc": (
        "StageEngineCoreProc failed to start.",
        "StageEngineCoreProc encountered a fatal error.",
    ),
    "vllm_omni.diffusion.stage_diffusion_proc": ("StageDiffusionProc encountered a fatal error.",),
}
_REPORT_SECONDS = 0.5


def install() -> None:
    if ipc.VARIABLE not in os.environ:
        return
    _report_deaths()
    for name, messages in _LAST_WORDS.items():
        _report_failure(logging.getLogger(name), messages)
    if os.getpid() == os.getsid(0):
        ipc.follow_launcher()
        _report_layout()
    _report_loading()
    _report_dropped_payloads()
    scheduler_hooks.install()


def _report_deaths() -> None:
    start = multiprocessing.process.BaseProcess.start

    @functools.wraps(start)
    def start_and_watch(process: multiprocessing.process.BaseProcess) -> None:
        start(process)
        if process.name.startswith(_ENGINES):
            ipc.send("engine", process.pid)
        if process.name.startswith(_VITAL):
            watcher = threading.Thread(target=_watch, args=[process], name="omnistage-watch", daemon=True)
            watcher.start()
            # A headless command exits with status 0 once its engine has died, and may outrun the report.
            atexit.register(watcher.join, _REPORT_SECONDS)

    multiprocessing.process.BaseProcess.start = start_and_watch  # type: ignore[method-assign, assignment]


def _watch(process: multiprocessing.process.BaseProcess) -> None:
    multiprocessing.connection.wait([process.sentinel])
    process.join()
    if process.exitcode is None:
        # A thread of upstream's has reaped it, and is about to store its status.
        time.sleep(0.05)
    ipc.send("ended", [process.name, process.exitcode or 0])


def _report_failure(logger: logging.Logger, messages: tuple[str, ...]) -> None:
    """An engine that has given up takes many seconds to exit, and may hang on the way."""
    log = logger.exception

    def log_and_report(message: object, *arguments: Any, **options: Any) -> None:
        options.setdefault("stacklevel", 2)
        log(message, *arguments, **options)
        if message in messages:
            ipc.send("failed", multiprocessing.current_process().name)

    logger.exception = log_and_report  # type: ignore[method-assign, assignment]


def _report_loading() -> None:
    """An engine of any kind makes this client once it has loaded, warmed up and answered the head."""
    from vllm_omni.distributed.omni_coordinator import OmniCoordClientForStage

    connect = OmniCoordClientForStage.__init__

    @functools.wraps(connect)
    def connect_and_report(*arguments: Any, **options: Any) -> None:
        connect(*arguments, **options)
        ipc.send("loaded", os.getpid())

    OmniCoordClientForStage.__init__ = connect_and_report


def _report_layout() -> None:
    from vllm_omni.config.config_factory import StageConfigFactory

    find = StageConfigFactory.get_pipeline_config

    @functools.wraps(find)
    def find_and_report(*arguments: Any, **options: Any) -> Any:
        try:
            pipeline = find(*arguments, **options)
        except KeyError as error:
            if "not registered" in str(error):
                ipc.send("no pipeline")
            raise
        if pipeline and options.get("deploy_config_path"):
            ipc.send("layout", [[each.model_stage, each.execution_type.value] for each in pipeline.stages])
        return pipeline

    StageConfigFactory.get_pipeline_config = staticmethod(find_and_report)


def _report_dropped_payloads() -> None:
    """Upstream would go on with the next chunk, and the answer would silently lack this one."""
    from vllm_omni.distributed.omni_connectors import SharedMemoryConnector

    put = SharedMemoryConnector.put

    @functools.wraps(put)
    def put_or_halt(*arguments: Any, **options: Any) -> Any:
        succeeded, *_ = result = put(*arguments, **options)
        if not succeeded:
            ipc.send("dropped", multiprocessing.current_process().name)
            threading.Event().wait()
        return result

    SharedMemoryConnector.put = put_or_halt
