"""The lifecycle of a cell's pod.

The launcher checks the image, finds the model, joins the cell and runs its commands. When the cell ends, it
exits with a status and a termination message that tell the operator why.
"""

import asyncio
import contextlib
import dataclasses
import os
import tempfile
from pathlib import Path

import omnistage_runtime
from omnistage_api import wiring
from omnistage_api.contract.cell_member import Member
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.connectors import handshake
from omnistage_runtime.process import children, dev_shm, devices, init, output, redaction, termination
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.process.compile_cache import CompileCache
from omnistage_runtime.vllm_omni import image
from omnistage_runtime.vllm_omni.launcher import admin_routes, ascend, request_spans, weights
from omnistage_runtime.vllm_omni.launcher.cell_state import CellState
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.heartbeat import HeartbeatChannel
from omnistage_runtime.vllm_omni.launcher.startup import MemberLauncher

GRACE_SECONDS = 3
ADMIN_HEADER_FILE = "omnistage-admin-header"
"""The name of the admin key's file in the home folder, which in a pod is /tmp."""


def run(config: Path, revision: str, host: str, timeouts: str, termination_log: Path) -> int:
    """Run the member that the `config` folder describes, and return the container's exit code."""
    graph = wiring.Graph.model_validate_json((config / wiring.GRAPH_FILE).read_bytes())
    member = Member.model_validate_json((config / wiring.UNIT_FILE).read_bytes())
    redaction.register_secrets({"token": (config / wiring.TOKEN_FILE).read_text(), "deploy": member.deploy})
    with tempfile.TemporaryDirectory(prefix="omnistage-") as folder:
        env = LaunchEnv(
            host=host,
            token_file=config.absolute() / wiring.TOKEN_FILE,
            plugin_path=Path(omnistage_runtime.__file__).absolute().parents[1],
            folder=Path(folder),
            admin_header_file=Path.home() / ADMIN_HEADER_FILE,
            log=output.to_stdout,
            report=_print_progress,
            keeps_voices=graph.keeps_voices,
            timeouts=Timeouts.model_validate_json(timeouts),
        )
        try:
            _prepare_container(member, env)
            compile_cache = CompileCache(env.token_file, env.report)
            compile_cache.restore()
            with request_spans.tracer("omnistage-cell") as tracer:
                env = dataclasses.replace(env, tracer=tracer)
                asyncio.run(_serve_with_signals(MemberPod(member, env, revision), compile_cache))
        except StageExitError as error:
            termination.write(termination_log, str(error), list(error.last_lines))
            return error.status
    return 0


class MemberPod:
    """One member of a cell, from its first probe to its exit."""

    def __init__(self, member: Member, env: LaunchEnv, revision: str) -> None:
        self._member = member
        self._env = env
        self.cell = CellState(member, env.host)
        self._launcher = MemberLauncher(member, env, self.cell)
        membership = handshake.Membership(f"{revision}/{member.cell}", env.token_file)
        self._heartbeat = HeartbeatChannel(member, self.cell, membership, env.report)

    def stop(self) -> None:
        """Begin an orderly stop of the whole cell."""
        self.cell.update(stopping=True)

    async def serve(self) -> None:
        """Return after an orderly stop, or raise StageExitError. In both cases no process is left."""
        cell = self.cell
        # The probes and the heartbeat stay up until the processes have ended.
        async with contextlib.AsyncExitStack() as servers:
            try:
                await self._run_until_cell_ends(servers)
            except StageExitError as error:
                # Tell the other members before stopping the processes, because a device driver can take
                # seconds to let a process exit.
                cell.update(fault=f"failed: {error}")
                raise
            finally:
                is_drained = cell.was_ready and cell.head.is_drained and not cell.own.fault
                await self._launcher.stop(GRACE_SECONDS if is_drained else 0)
        if not cell.own.stopping:
            message = f"The cell ended because {cell.end_reason.rstrip('.')}."
            raise StageExitError(message, wiring.EXIT_CELL_BROKEN)
        if not cell.was_ready:
            message = f"It was stopped before its cell was ready. Its last step: {self._launcher.last_step}."
            if cell.is_head and cell.absent:
                message += f" Members that had not joined: {', '.join(map(str, cell.absent))}."
            raise StageExitError(message, wiring.EXIT_STOPPED_EARLY, self._launcher.last_lines)

    async def _run_until_cell_ends(self, servers: contextlib.AsyncExitStack) -> None:
        with children.unwrap_stage_exit():
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._join_and_launch(servers))]
                if self.cell.is_head:
                    tasks.append(group.create_task(self._launcher.drain_when_stopping()))
                await self.cell.until(lambda: self.cell.end_reason)
                for task in tasks:
                    task.cancel()

    async def _join_and_launch(self, servers: contextlib.AsyncExitStack) -> None:
        launcher = self._launcher
        await _listen(servers, admin_routes.serving(self._env, self.cell, launcher.monitor))
        launcher.report_step(f"Looking for {self._member.model}")
        model = await weights.find(self._member, dataclasses.replace(self._env, report=launcher.report_step))
        # A member joins the cell only once it has its weights, so that another member's failure cannot
        # interrupt its download.
        await _listen(servers, self._heartbeat.running(self._env.host))
        await launcher.run(model, lambda: self._heartbeat.head_address or self._env.host)


def _print_progress(message: str) -> None:
    output.to_stdout(f"omnistage: {redaction.redact_text(message)}\n".encode())


def _prepare_container(member: Member, env: LaunchEnv) -> None:
    """Check the address and the image, set the platform's variables, and clear /dev/shm."""
    # vLLM-Omni writes its ZeroMQ addresses with no brackets, and never turns on the sockets' IPv6 option.
    if member.size > 1 and ":" in env.host:
        raise StageExitError(
            f"vLLM-Omni cannot connect a cell's pods over IPv6, and this pod's address is {env.host}. "
            "Set spec.placement.layout to SinglePod, or give pods IPv4 as their first address family.",
            1,
        )
    if member.platform == "npu":
        os.environ.update(ascend.variables(os.environ))
    visible = devices.describe_visible(os.environ, member.platform)
    env.report(f"{image.check()}. Devices planned: {member.devices} ({member.platform}). Seen: {visible}")
    if cleared := dev_shm.clear():
        env.report(f"Removed {cleared} files that an earlier container left in {dev_shm.FOLDER}")


async def _listen(
    servers: contextlib.AsyncExitStack, server: contextlib.AbstractAsyncContextManager[None]
) -> None:
    try:
        await servers.enter_async_context(server)
    except OSError as error:
        raise StageExitError(f"The launcher cannot listen: {error.strerror}.", 1) from None


async def _serve_with_signals(pod: MemberPod, compile_cache: CompileCache) -> None:
    for number in init.STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, pod.stop)
    init.unblock_stop_signals()
    saving = asyncio.create_task(_save_when_ready(pod.cell, compile_cache))
    try:
        await pod.serve()
    finally:
        saving.cancel()


async def _save_when_ready(cell: CellState, compile_cache: CompileCache) -> None:
    await cell.until(lambda: cell.was_ready)
    compile_cache.save_in_background()
