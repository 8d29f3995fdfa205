"""The life of a cell's pod: check, fetch, join, launch, and leave with the right status and reason."""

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
from omnistage_runtime.vllm_omni.launcher.cell_state import HEAD, CellState
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.heartbeat import HeartbeatChannel
from omnistage_runtime.vllm_omni.launcher.startup import MemberLauncher

GRACE_SECONDS = 3
ADMIN_HEADER_FILE = "omnistage-admin-header"
"""In the home folder, which in a pod is /tmp."""


def run(config: Path, revision: str, host: str, timeouts: str, termination_log: Path) -> int:
    """Returns the exit status."""
    graph = wiring.Graph.model_validate_json((config / wiring.GRAPH_FILE).read_bytes())
    member = Member.model_validate_json((config / wiring.UNIT_FILE).read_bytes())
    redaction.register_secrets({"token": (config / wiring.TOKEN_FILE).read_text(), "deploy": member.deploy})
    with tempfile.TemporaryDirectory(prefix="omnistage-") as folder:
        site = LaunchEnv(
            host=host,
            token_file=config.absolute() / wiring.TOKEN_FILE,
            plugin_path=Path(omnistage_runtime.__file__).absolute().parents[1],
            folder=Path(folder),
            admin_header_file=Path.home() / ADMIN_HEADER_FILE,
            log=output.to_stdout,
            report=lambda words: output.to_stdout(f"omnistage: {redaction.redact_text(words)}\n".encode()),
            keeps_voices=graph.keeps_voices,
            timeouts=Timeouts.model_validate_json(timeouts),
        )
        try:
            _check_address(member, host)
            if member.platform == "npu":
                os.environ.update(ascend.variables(os.environ))
            planned, seen = (
                f"{member.devices} ({member.platform})",
                devices.describe_visible(os.environ, member.platform),
            )
            site.report(f"{image.check()}. Devices planned: {planned}. Seen: {seen}")
            if cleared := dev_shm.clear():
                site.report(f"Removed {cleared} files that an earlier container left in {dev_shm.FOLDER}")
            compiled = CompileCache(site.token_file, site.report)
            compiled.restore()
            with request_spans.tracer("omnistage-cell") as tracer:
                site = dataclasses.replace(site, tracer=tracer)
                asyncio.run(_until_signalled(MemberPod(member, site, revision), compiled))
        except StageExitError as error:
            termination.write(termination_log, str(error), list(error.last_lines))
            return error.status
    return 0


def _check_address(member: Member, host: str) -> None:
    """Upstream writes its ZeroMQ addresses with no brackets, and never turns on the sockets' IPv6 option."""
    if member.size > 1 and ":" in host:
        raise StageExitError(
            f"vLLM-Omni cannot connect a cell's pods over IPv6, and this pod's address is {host}. "
            "Set spec.placement.layout to SinglePod, or give pods IPv4 as their first address family.",
            1,
        )


class MemberPod:
    """One member of a cell, from its first probe to its exit."""

    def __init__(self, member: Member, site: LaunchEnv, revision: str) -> None:
        self._member, self._site = member, site
        self.roster = CellState(member, site.host)
        self._launch = MemberLauncher(member, site, self.roster)
        membership = handshake.Membership(f"{revision}/{member.cell}", site.token_file)
        self._lifeline = HeartbeatChannel(member, self.roster, membership, site.report)

    def stop(self) -> None:
        self.roster.update(stopping=True)

    async def serve(self) -> None:
        """Return after an orderly stop, or raise StageExitError. Either way, no process is left."""
        async with contextlib.AsyncExitStack() as held:
            try:
                await self._serve_until_over(held)
            except StageExitError as error:
                # The others hear of it while the processes die, which can take a device's driver seconds.
                self.roster.update(fault=f"failed: {error}")
                raise
            finally:
                drained = self.roster.was_ready and self.roster.head.drained and not self.roster.own.fault
                await self._launch.stop(GRACE_SECONDS if drained else 0)
        if not self.roster.own.stopping:
            raise StageExitError(f"The cell ended because {self._sentence()}", wiring.EXIT_CELL_BROKEN)
        if not self.roster.was_ready:
            message = f"It was stopped before its cell was ready. Its last step: {self._launch.doing}."
            if self.roster.index == HEAD and (absent := self.roster.absent):
                message += f" Members that had not joined: {', '.join(map(str, absent))}."
            raise StageExitError(message, wiring.EXIT_STOPPED_EARLY, self._launch.last_lines)

    async def _serve_until_over(self, held: contextlib.AsyncExitStack) -> None:
        with children.unwrap_stage_exit():
            async with asyncio.TaskGroup() as tasks:
                duties = [tasks.create_task(self._work(held))]
                if self.roster.index == HEAD:
                    duties.append(tasks.create_task(self._launch.drain()))
                await self.roster.until(lambda: self.roster.ending)
                for duty in duties:
                    duty.cancel()

    async def _work(self, held: contextlib.AsyncExitStack) -> None:
        """A member joins once it has its weights, so that no other's failure cuts its download short."""
        await _listen(held, admin_routes.serving(self._site, self.roster, self._launch.monitor))
        self._launch.say(f"Looking for {self._member.model}")
        model = await weights.find(self._member, dataclasses.replace(self._site, report=self._launch.say))
        await _listen(held, self._lifeline.held(self._site.host))
        await self._launch.run(model, lambda: self._lifeline.head_address or self._site.host)

    def _sentence(self) -> str:
        return self.roster.ending.rstrip(".") + "."


async def _listen(
    held: contextlib.AsyncExitStack, server: contextlib.AbstractAsyncContextManager[None]
) -> None:
    try:
        await held.enter_async_context(server)
    except OSError as error:
        raise StageExitError(f"The launcher cannot listen: {error.strerror}.", 1) from None


async def _save_once_ready(roster: CellState, compiled: CompileCache) -> None:
    await roster.until(lambda: roster.was_ready)
    compiled.save_in_background()


async def _until_signalled(pod: MemberPod, compiled: CompileCache) -> None:
    for number in init.STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, pod.stop)
    init.unblock_stop_signals()
    saving = asyncio.create_task(_save_once_ready(pod.roster, compiled))
    try:
        await pod.serve()
    finally:
        saving.cancel()
