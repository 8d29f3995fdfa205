"""A vLLM-Omni pipeline on this machine: one plain server and the gateway, both on loopback."""

import asyncio
import os
import secrets
import socket
import tempfile
import time
from pathlib import Path

from omnistage_api import wiring
from omnistage_api.cells import plan
from omnistage_api.contract.cell_member import Member
from omnistage_api.platforms import Platform
from omnistage_api.resolved import ResolvedPipeline, resolve
from omnistage_api.v1alpha1.pipeline import Placement
from omnistage_runtime.gateway import server
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.proxy.backend import CellBackend
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from omnistage_runtime.gateway.proxy.pool import CellPool
from omnistage_runtime.launcher import supervision
from omnistage_runtime.local.machine import GRACE_SECONDS, HOST, url
from omnistage_runtime.process import devices
from omnistage_runtime.vllm_omni import bundle, image
from omnistage_runtime.vllm_omni.launcher import weights
from omnistage_runtime.vllm_omni.launcher.cell_state import CellState
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.startup import MemberLauncher

_NAME = "local"
_PROGRESS_SECONDS = 15


def run(
    resolved: ResolvedPipeline,
    listener: socket.socket,
    options: GatewayOptions,
    platform: Platform,
    logs: Path,
    use: supervision.PipelineUser,
) -> None:
    """Serve until `use` returns or a signal comes. Raises StageExitError if any of vLLM-Omni fails."""
    started = time.monotonic()
    member, visibility = _plan(resolved, platform)
    # One server keeps uploaded voices in upstream's own folder, which outlives it.
    graph = resolved.graph.model_copy(update={"keeps_voices": True})
    with tempfile.TemporaryDirectory() as private, (logs / "vllm-omni.log").open("wb", buffering=0) as log:
        site = LaunchEnv(
            host=HOST,
            token_file=Path(private, wiring.TOKEN_FILE),
            plugin_path=Path(private),
            folder=Path(private),
            admin_header_file=Path(private, "admin-header"),
            log=log.write,
            report=lambda words: print(f"{time.monotonic() - started:5.0f} s  {words}", flush=True),
            api_port=_free_port(),
            timeouts=resolved.spec.timeouts,
            env=visibility,
        )
        site.token_file.write_text(secrets.token_hex())
        bundle.register_plugin(site.plugin_path)
        site.report(image.check())
        supervision.supervise(lambda _: _serve(member, site, graph, listener, options, use), GRACE_SECONDS)


def _plan(resolved: ResolvedPipeline, platform: Platform) -> tuple[Member, dict[str, str]]:
    """A pod counts its devices from 0, so the server is shown only those that the deploy spec names."""
    entry = resolved.entry_on(resolved.stages[0].model_stage, platform)
    placement = Placement(accelerators=[entry], layout="SinglePod")
    in_one_pod = resolve(resolved.spec.model_copy(update={"placement": placement, "stages": []}))
    (member,) = plan.members(in_one_pod, _NAME, HOST, [(entry, group) for group in in_one_pod.groups(entry)])
    stages = in_one_pod.placed_sizing(entry).stages
    named = {
        n for stage in stages for replica in range(stage.replicas) for n in stage.replica_devices(replica)
    }
    return member, devices.visibility_env(
        os.environ, platform, sorted(named)
    ) if member.devices and named else {}


async def _serve(
    member: Member,
    site: LaunchEnv,
    graph: wiring.Graph,
    listener: socket.socket,
    options: GatewayOptions,
    use: supervision.PipelineUser,
) -> None:
    roster = CellState(member, HOST)
    launch = MemberLauncher(member, site, roster)
    model = await weights.find(member, site)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(launch.run(model, lambda: HOST))
            progress = tasks.create_task(_show_progress(launch, site))
            await roster.until(lambda: roster.ready)
            progress.cancel()
            async with CellPool(site.token_file) as fleet:
                fleet.update([HeadEndpoint(_NAME, HOST, site.api_port)])
                serving = server.serve(
                    CellBackend(graph, fleet), options, listener, site.timeouts.drain_seconds
                )
                await supervision.serve_during(serving, use, url(listener))
    finally:
        await launch.stop(GRACE_SECONDS if roster.was_ready else 0)


async def _show_progress(launch: MemberLauncher, site: LaunchEnv) -> None:
    """A start takes minutes, and only upstream's log says how far it is."""
    shown: list[str] = []
    while True:
        await asyncio.sleep(_PROGRESS_SECONDS)
        if shown != (shown := launch.last_lines[-1:]):
            site.report(shown[0][:160])


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])
