"""Runs a stage process, which loads, warms up, serves and drains. Its ports open after the warm-up."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeAlias

import uvloop
from prometheus_client import REGISTRY

from omnistage_api import wiring
from omnistage_runtime import errors
from omnistage_runtime.connectors import handshake
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.engines import Engine
from omnistage_runtime.errors import ModelUnavailableError, StartError
from omnistage_runtime.process import admin_server, dev_shm, tuning
from omnistage_runtime.process.metrics import register_dev_shm_gauge
from omnistage_runtime.stage import admin_routes, control, loading, metrics, priority, server
from omnistage_runtime.stage.control import StageAssignment, StageReport
from omnistage_runtime.stage.load_metrics import LoadCollector
from omnistage_runtime.stage.load_monitor import SAMPLE_SECONDS, LoadMonitor, StalledError
from omnistage_runtime.telemetry import tracing

logger = logging.getLogger(__name__)

Reporter: TypeAlias = Callable[[StageReport], None]

# These errors are worded for the user, and need no traceback. The first match decides the exit code.
_EXIT_STATUSES = {
    ModelUnavailableError: wiring.EXIT_NO_MODEL,
    StalledError: wiring.EXIT_STALLED,
    StartError: 1,
}


def run(assignment: StageAssignment, report: Reporter) -> int:
    """Serve until SIGTERM, and return the exit code."""

    def progress(message: str) -> None:
        report(StageReport(state="starting", message=message))

    try:
        with tracing.exporting(f"omnistage-{assignment.stage.model_stage}"):
            loaded = loading.load(assignment.graph, assignment.settings, progress, assignment.timeouts)
            with contextlib.closing(loaded.engine), _reporting_failure(report):
                uvloop.run(_serve(loaded, assignment, report))
    except Exception as error:
        if not isinstance(errors.first_error(error), tuple(_EXIT_STATUSES)):
            logger.exception("The stage failed")
        failure = _failure_report(error)
        report(failure)
        return failure.status
    return 0


async def _serve(loaded: loading.LoadedStage, assignment: StageAssignment, report: Reporter) -> None:
    await loading.warm_up(loaded.engine)
    tuning.freeze_gc()
    priority.lower_if_transcribing(loaded.stage, loaded.graph)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    membership = handshake.Membership(assignment.revision, assignment.token_file)
    async with server.serving(loaded, Address(assignment.host, assignment.link_port), membership) as stage:
        monitor = LoadMonitor(loaded.engine, stage, assignment.timeouts)
        stage.admit = monitor.admit
        _export_metrics(loaded.stage.model_stage, monitor)
        # The admin server runs until the end of the drain, which a failed liveness probe would cut short.
        async with (
            admin_server.serving(
                (assignment.host, assignment.http_port), admin_routes.routes(monitor)
            ) as http_port,
            asyncio.TaskGroup() as tasks,
        ):
            report(StageReport(state="ready", link_port=stage.port, http_port=http_port))
            watching = tasks.create_task(_watch(loaded.engine, monitor, report))
            await stopping.wait()
            await stage.drain(assignment.timeouts)
            watching.cancel()
            report(StageReport(state="drained"))


def _export_metrics(stage: str, monitor: LoadMonitor) -> None:
    metrics.initialize(stage)
    if dev_shm.FOLDER.is_dir():
        register_dev_shm_gauge(REGISTRY)
    REGISTRY.register(LoadCollector(stage, monitor))


async def _watch(engine: Engine, monitor: LoadMonitor, report: Reporter) -> NoReturn:
    """Sample the load and send heartbeats to the launcher, until the engine fails or stalls."""
    with _reporting_failure(report):
        while True:
            engine.check()
            monitor.check()
            report(StageReport(state="alive"))
            for _ in range(round(control.ALIVE_SECONDS / SAMPLE_SECONDS)):
                await asyncio.sleep(SAMPLE_SECONDS)
                monitor.sample()


@contextlib.contextmanager
def _reporting_failure(report: Reporter) -> Iterator[None]:
    """Report an error to the launcher before the cleanup, which may never end if the engine is stuck."""
    try:
        yield
    except Exception as error:
        report(_failure_report(error))
        raise


def _failure_report(error: BaseException) -> StageReport:
    error = errors.first_error(error)
    for kind, status in _EXIT_STATUSES.items():
        if isinstance(error, kind):
            return StageReport(state="failed", message=str(error), status=status)
    return StageReport(state="failed", message=f"{type(error).__name__}: {error}", status=1)
