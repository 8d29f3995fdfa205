"""Reports to the launcher which stages vLLM-Omni runs, and when their processes load, fail and exit.

vLLM-Omni does not show this itself. A headless command has no endpoint, logs that a replica is up before it
has loaded, and may outlive its engine.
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

# The names of the processes that a stage needs. vLLM-Omni also starts helper processes, which may exit.
_ENGINE_PREFIXES = ("StageEngineCoreProc", "StageDiffusionProc")
_ESSENTIAL_PREFIXES = (
    *_ENGINE_PREFIXES,
    "VllmWorker",
    "DiffusionWorker",
    "OmniCoordinator",
    "VLLM_DP_Coordinator",
)
# What an engine logs when it fails, by the name of its logger.
_FATAL_MESSAGES = {
    "vllm_omni.engine.stage_engine_core_proc": (
        "StageEngineCoreProc failed to start.",
        "StageEngineCoreProc encountered a fatal error.",
    ),
    "vllm_omni.diffusion.stage_diffusion_proc": ("StageDiffusionProc encountered a fatal error.",),
}
_REPORT_TIMEOUT_SECONDS = 0.5


def install() -> None:
    """Patch vLLM-Omni in this process, unless it runs without a launcher."""
    if ipc.SOCKET_VARIABLE not in os.environ:
        return
    _report_exits()
    for name, messages in _FATAL_MESSAGES.items():
        _report_failure(logging.getLogger(name), messages)
    is_main_process = os.getpid() == os.getsid(0)
    if is_main_process:
        ipc.exit_with_launcher()
        _report_layout()
    _report_loading()
    _report_dropped_payloads()
    scheduler_hooks.install()


def _report_exits() -> None:
    start = multiprocessing.process.BaseProcess.start

    @functools.wraps(start)
    def start_and_watch(process: multiprocessing.process.BaseProcess) -> None:
        start(process)
        if process.name.startswith(_ENGINE_PREFIXES):
            ipc.send("engine started", process.pid)
        if process.name.startswith(_ESSENTIAL_PREFIXES):
            watcher = threading.Thread(
                target=_report_exit, args=[process], name="omnistage-watch", daemon=True
            )
            watcher.start()
            # A headless command exits with status 0 once its engine has died. Delay that exit until the
            # watcher has reported the death.
            atexit.register(watcher.join, _REPORT_TIMEOUT_SECONDS)

    multiprocessing.process.BaseProcess.start = start_and_watch  # type: ignore[method-assign, assignment]


def _report_exit(process: multiprocessing.process.BaseProcess) -> None:
    multiprocessing.connection.wait([process.sentinel])
    process.join()
    if process.exitcode is None:
        # One of vLLM-Omni's threads has reaped the process, and is about to store its exit code.
        time.sleep(0.05)
    ipc.send("process exited", [process.name, process.exitcode or 0])


def _report_failure(logger: logging.Logger, messages: tuple[str, ...]) -> None:
    """Report a failure as soon as it is logged. A failed engine takes many seconds to exit, and may hang."""
    log = logger.exception

    def log_and_report(message: object, *arguments: Any, **options: Any) -> None:
        options.setdefault("stacklevel", 2)
        log(message, *arguments, **options)
        if message in messages:
            ipc.send("engine failed", multiprocessing.current_process().name)

    logger.exception = log_and_report  # type: ignore[method-assign, assignment]


def _report_loading() -> None:
    """Report when an engine creates its coordinator client.

    Every kind of engine does that once it has loaded, warmed up and responded to the head.
    """
    from vllm_omni.distributed.omni_coordinator import OmniCoordClientForStage

    connect = OmniCoordClientForStage.__init__

    @functools.wraps(connect)
    def connect_and_report(*arguments: Any, **options: Any) -> None:
        connect(*arguments, **options)
        ipc.send("engine loaded", os.getpid())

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
            ipc.send("layout", [[stage.model_stage, stage.execution_type.value] for stage in pipeline.stages])
        return pipeline

    StageConfigFactory.get_pipeline_config = staticmethod(find_and_report)


def _report_dropped_payloads() -> None:
    """Report a failed write to shared memory, and block the writer until the launcher ends it.

    vLLM-Omni would continue with the next chunk, and the response would silently lack this one.
    """
    from vllm_omni.distributed.omni_connectors import SharedMemoryConnector

    put = SharedMemoryConnector.put

    @functools.wraps(put)
    def put_or_block(*arguments: Any, **options: Any) -> Any:
        result = put(*arguments, **options)
        succeeded = result[0]
        if not succeeded:
            ipc.send("payload dropped", multiprocessing.current_process().name)
            threading.Event().wait()
        return result

    SharedMemoryConnector.put = put_or_block
