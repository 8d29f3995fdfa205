"""Runs a `vllm-omni` pipeline on this machine: one vLLM-Omni server with all stages, and the gateway."""

import asyncio
import os
import secrets
import socket
import tempfile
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
from omnistage_runtime.local.machine import GRACE_SECONDS, HOST, progress_printer, url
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
    """Serve until `use` returns or a signal comes. Raises StageExitError if vLLM-Omni fails."""
    print_progress = progress_printer()
    member, visibility = _plan(resolved, platform)
    # The one server stores uploaded voices in vLLM-Omni's own folder, where they remain after it exits.
    graph = resolved.graph.model_copy(update={"keeps_voices": True})
    with tempfile.TemporaryDirectory() as private, (logs / "vllm-omni.log").open("wb", buffering=0) as log:
        env = LaunchEnv(
            host=HOST,
            token_file=Path(private, wiring.TOKEN_FILE),
            plugin_path=Path(private),
            folder=Path(private),
            admin_header_file=Path(private, "admin-header"),
            log=log.write,
            report=print_progress,
            api_port=_free_port(),
            timeouts=resolved.spec.timeouts,
            env=visibility,
        )
        env.token_file.write_text(secrets.token_hex())
        bundle.register_plugin(env.plugin_path)
        env.report(image.check())
        supervision.supervise(lambda _: _serve(member, env, graph, listener, options, use), GRACE_SECONDS)


def _plan(resolved: ResolvedPipeline, platform: Platform) -> tuple[Member, dict[str, str]]:
    """Return the cell's one member, and the environment variable that selects its devices.

    A member numbers its devices from 0, so only the devices that `spec.deploy` names are made visible.
    """
    entry = resolved.entry_on(resolved.stages[0].model_stage, platform)
    placement = Placement(accelerators=[entry], layout="SinglePod")
    in_one_pod = resolve(resolved.spec.model_copy(update={"placement": placement, "stages": []}))
    (member,) = plan.members(in_one_pod, _NAME, HOST, [(entry, group) for group in in_one_pod.groups(entry)])
    positions: set[int] = set()
    for stage in in_one_pod.placed_sizing(entry).stages:
        for replica in range(stage.replicas):
            positions.update(stage.replica_devices(replica))
    if not member.devices or not positions:
        return member, {}
    return member, devices.visibility_env(os.environ, platform, sorted(positions))


async def _serve(
    member: Member,
    env: LaunchEnv,
    graph: wiring.Graph,
    listener: socket.socket,
    options: GatewayOptions,
    use: supervision.PipelineUser,
) -> None:
    cell = CellState(member, HOST)
    launcher = MemberLauncher(member, env, cell)
    model = await weights.find(member, env)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(launcher.run(model, lambda: HOST))
            progress = tasks.create_task(_show_progress(launcher, env))
            await cell.until(lambda: cell.ready)
            progress.cancel()
            async with CellPool(env.token_file) as pool:
                pool.update([HeadEndpoint(_NAME, HOST, env.api_port)])
                serving = server.serve(
                    CellBackend(graph, pool), options, listener, env.timeouts.drain_seconds
                )
                await supervision.serve_during(serving, use, url(listener))
    finally:
        await launcher.stop(GRACE_SECONDS if cell.was_ready else 0)


async def _show_progress(launcher: MemberLauncher, env: LaunchEnv) -> None:
    """Print vLLM-Omni's last log line now and then, because a start takes minutes."""
    shown: list[str] = []
    while True:
        await asyncio.sleep(_PROGRESS_SECONDS)
        last = launcher.last_lines[-1:]
        if last != shown:
            env.report(last[0][:160])
            shown = last


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])
