"""The first process of a stage pod."""

import asyncio
import contextlib
import socket
from pathlib import Path

from omnistage_api import wiring
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.launcher import stage_process, supervision
from omnistage_runtime.process import dev_shm, devices, output, redaction, termination
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.process.compile_cache import CompileCache
from omnistage_runtime.stage.control import StageAssignment

# The time that a stage gets to exit after its drain.
_MARGIN_SECONDS = 5


def run(config: Path, revision: str, host: str, timeouts: Timeouts) -> int:
    """Run the pod's stages until the pod is stopped or a stage dies. Return the container's exit code."""
    graph = wiring.Graph.model_validate_json((config / wiring.GRAPH_FILE).read_bytes())
    unit = wiring.UnitSettings.model_validate_json((config / wiring.UNIT_FILE).read_bytes())
    token_file = config / wiring.TOKEN_FILE
    with contextlib.suppress(FileNotFoundError):
        redaction.register_secrets({"token": token_file.read_text(errors="surrogateescape")})
    if cleared := dev_shm.clear(dev_shm.FOLDER):
        print(f"Removed {cleared} files that an earlier container left in {dev_shm.FOLDER}", flush=True)
    compile_cache = CompileCache(token_file, lambda message: print(message, flush=True))
    compile_cache.restore()
    unready = [
        StageAssignment(
            graph=graph,
            settings=settings,
            revision=revision,
            token_file=token_file,
            host=host,
            timeouts=timeouts,
            link_port=wiring.link_port(settings.stage_id),
            http_port=wiring.http_port(settings.stage_id),
        )
        for settings in unit.stages
    ]

    async def main(supervisor: supervision.Supervisor) -> None:
        if unit.after:
            await _wait_for_dns_name(unit.after)
        while unready:
            await supervisor.start(_stage_process(unready[0]))
            ready = unready.pop(0)
            print(f"{ready.stage.model_stage}: ready", flush=True)
        compile_cache.save_in_background()

    try:
        supervision.supervise(
            main,
            grace_seconds=timeouts.drain_seconds + _MARGIN_SECONDS,
            signal_grace_seconds=timeouts.video_drain_seconds + _MARGIN_SECONDS,
        )
        if unready:
            message = f"{unready[0].stage.model_stage}: It was stopped before it was ready."
            raise StageExitError(message, wiring.EXIT_STOPPED_EARLY)
    except StageExitError as error:
        termination.write(termination.LOG, str(error))
        return error.status
    return 0


async def _wait_for_dns_name(host: str) -> None:
    """Wait until another pod's DNS name resolves, which it does once that pod is ready."""
    print(f"Waiting for {host}, which shares a device with this pod", flush=True)
    while True:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(socket.getaddrinfo, host, None)
            return
        await asyncio.sleep(1)


def _stage_process(assignment: StageAssignment) -> stage_process.StageProcess:
    def report(message: str) -> None:
        print(f"{assignment.stage.model_stage}: {message}", flush=True)

    platform = assignment.settings.platform
    env = stage_process.environment(assignment.settings)
    report(f"Platform: {platform}. Devices seen: {devices.describe_visible(env, platform)}")
    return stage_process.StageProcess(assignment, progress=report, log=output.to_stdout)
