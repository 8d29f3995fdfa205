"""A stage process's life: load, warm up, serve, drain. Its ports open only once it is warm."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeAlias

import uvloop

from omnistage_api import wiring
from omnistage_runtime import errors
from omnistage_runtime.connectors import handshake
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.engines import Engine
from omnistage_runtime.errors import ModelUnavailableError, StartError
from omnistage_runtime.process import admin_server, tuning
from omnistage_runtime.stage import admin_routes, control, loading, metrics, priority, server
from omnistage_runtime.stage.control import StageAssignment, StageReport
from omnistage_runtime.stage.load_monitor import SAMPLE_SECONDS, LoadMonitor, StalledError
from omnistage_runtime.telemetry import tracing

logger = logging.getLogger(__name__)

Reporter: TypeAlias = Callable[[StageReport], None]

# Failures that are worded for whoever runs the pipeline, and need no traceback. The first that fits decides.
_STATUSES = {ModelUnavailableError: wiring.EXIT_NO_MODEL, StalledError: wiring.EXIT_STALLED, StartError: 1}


def run(assignment: StageAssignment, report: Reporter) -> int:
    """Serve until SIGTERM, and return the exit status."""

    def progress(message: str) -> None:
        report(StageReport(state="starting", message=message))

    try:
        with tracing.exporting(f"omnistage-{assignment.stage.model_stage}"):
            loaded = loading.load(assignment.graph, assignment.settings, progress, assignment.timeouts)
            with contextlib.closing(loaded.engine), _reporting(report):
                uvloop.run(_serve(loaded, assignment, report))
    except Exception as error:
        if not isinstance(errors.first_error(error), tuple(_STATUSES)):
            logger.exception("The stage failed")
        report(failure := _failure(error))
        return failure.status
    return 0


async def _serve(loaded: loading.LoadedStage, assignment: StageAssignment, report: Reporter) -> None:
    await loading.warm_up(loaded.engine)
    tuning.freeze_gc()
    priority.yield_to_speech(loaded.stage, loaded.graph)
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    membership = handshake.Membership(assignment.revision, assignment.token_file)
    async with server.serving(loaded, Address(assignment.host, assignment.link_port), membership) as stage:
        vitals = LoadMonitor(loaded.engine, stage, assignment.timeouts)
        stage.admit = vitals.admit
        metrics.export(loaded.stage.model_stage, vitals)
        async with (
            admin_server.serving(
                (assignment.host, assignment.http_port), admin_routes.routes(vitals)
            ) as http_port,
            asyncio.TaskGroup() as tasks,
        ):
            report(StageReport(state="ready", link_port=stage.port, http_port=http_port))
            watching = tasks.create_task(_watch(loaded.engine, vitals, report))
            await stopping.wait()
            await stage.drain(assignment.timeouts)
            watching.cancel()
            report(StageReport(state="drained"))


async def _watch(engine: Engine, vitals: LoadMonitor, report: Reporter) -> NoReturn:
    with _reporting(report):
        while True:
            engine.check()
            vitals.check()
            report(StageReport(state="alive"))
            for _ in range(round(control.ALIVE_SECONDS / SAMPLE_SECONDS)):
                await asyncio.sleep(SAMPLE_SECONDS)
                vitals.sample()


@contextlib.contextmanager
def _reporting(report: Reporter) -> Iterator[None]:
    """Tell the launcher before cleaning up, which may never end in an engine that is stuck."""
    try:
        yield
    except Exception as error:
        report(_failure(error))
        raise


def _failure(error: BaseException) -> StageReport:
    error = errors.first_error(error)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return StageReport(state="failed", message=str(error), status=status)
    return StageReport(state="failed", message=f"{type(error).__name__}: {error}", status=1)
