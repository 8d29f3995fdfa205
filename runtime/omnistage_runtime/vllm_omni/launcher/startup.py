"""Starts a member's `vllm serve` commands in a safe order, and watches them until one fails.

vLLM-Omni gives a worker 300 s to reach its head, and a stage measures its device's free memory as it loads.
So a worker starts only when the head can respond to it, and a stage starts only when the earlier stages on
its devices have loaded.

The order cannot deadlock. The head's own stage loads first, and needs no other stage. The head then accepts
all replicas of `LoadPhase.REQUIRED` in parallel, and none of them waits for a replica of `LoadPhase.LATE`.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NoReturn

from omnistage_api import wiring
from omnistage_api.contract.cell_member import MASTER_PORT, Member
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.vllm_omni import credentials, zeromq
from omnistage_runtime.vllm_omni.launcher import api_health, commands, draining, warmup
from omnistage_runtime.vllm_omni.launcher.cell_state import HEAD, CellState, LoadPhase
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.monitor import MemberMonitor
from omnistage_runtime.vllm_omni.launcher.serve_process import ServeProcess

PLUGIN_TIMEOUT_SECONDS = 2


class MemberLauncher:
    """Starts, drains and stops the commands of one member."""

    def __init__(self, member: Member, env: LaunchEnv, cell: CellState) -> None:
        self._member = member
        self._env = env
        self._cell = cell
        self._servers: list[ServeProcess] = []
        self._tasks = asyncio.TaskGroup()
        self._drain_timed_out = False
        self.monitor = MemberMonitor(member, env, cell)
        self.last_step = ""
        """The last startup step that was reported.

        If the start takes too long, it shows where it was stuck.
        """

    @property
    def last_lines(self) -> list[str]:
        """The last log lines of the command that started last."""
        for server in reversed(self._servers):
            if server.log.lines:
                return list(server.log.lines)
        return []

    def report_step(self, step: str) -> None:
        self.last_step = step
        self._env.report(step)

    async def run(self, model: str, head_address: Callable[[], str]) -> None:
        """Start the commands and watch them, until a failure raises an ExceptionGroup of StageExitError.

        The processes are left running. Call `stop` to end them.
        """
        cell = self._cell
        async with self._tasks:
            if not cell.is_head:
                await self._wait_for("the head to respond", lambda: HEAD in cell.members)
                await self._wait_for("the other members to join", lambda: cell.formed)
                await self._wait_for("the head to accept workers", lambda: cell.head.accepts_workers)
            self._servers = self._prepare(model, head_address())
            self._tasks.create_task(self._fail_on_stall())
            if cell.is_head:
                await self._start_head(self._servers[0])
            await self._load(LoadPhase.REQUIRED)
            await self._wait_for(
                "the cell to load", lambda: cell.all_loaded(LoadPhase.REQUIRED) and cell.head.is_api_healthy
            )
            await self._load(LoadPhase.LATE)
            await self._wait_for("the rest of the cell", lambda: cell.started)
            if cell.is_head:
                await self._warm_up()
            await self._wait_for("the warm-up request", lambda: cell.was_ready)
            self.report_step("Ready")

    async def drain_when_stopping(self) -> None:
        """Wait until any member is told to stop, and then drain the cell. Only the head calls this."""
        cell = self._cell
        await cell.until(lambda: cell.stopping)
        if cell.was_ready:
            self.report_step("Finishing the open requests")
            in_time = await draining.wait(
                self._env.timeouts, lambda: cell.own.api, self._servers[0].close_admission, self._env.api_port
            )
            if not in_time:
                self._drain_timed_out = True
                self.report_step(
                    f"The drain timed out, with {cell.own.api.open_requests} requests or videos left"
                )
        cell.update(is_drained=True)

    async def stop(self, grace_seconds: float) -> None:
        """End all processes of the commands."""
        if self._drain_timed_out:
            # Kill the processes at once, so that an unfinished stream breaks, and does not end as if it were
            # complete.
            grace_seconds = 0
        await asyncio.gather(*(server.stop(grace_seconds) for server in self._servers))

    async def _fail_on_stall(self) -> NoReturn:
        stall = await self.monitor.run_until_stalled()
        name, server = self._find_stage(stall.stage_id)
        raise StageExitError(f"{name}: {stall.message}", wiring.EXIT_STALLED, server.log.lines)

    def _find_stage(self, stage_id: int | None) -> tuple[str, ServeProcess]:
        """Return a stage's name and command. For no stage or an unknown one, return the first command."""
        for server in self._servers:
            for stage in server.stages:
                if stage.stage_id == stage_id:
                    return stage.name, server
        return self._servers[0].name, self._servers[0]

    def _prepare(self, model: str, head_address: str) -> list[ServeProcess]:
        """Write the deploy file, and return the member's commands, which are not started yet."""
        env = self._env
        deploy_file = env.folder / "deploy.yaml"
        deploy_file.write_text(commands.deploy_text(self._member, host=env.host), encoding="utf-8")
        planned = commands.for_member(
            self._member,
            model=model,
            deploy_file=str(deploy_file),
            host=env.host,
            head_address=head_address,
            api_port=env.api_port,
        )
        return [ServeProcess(self._member, command, env, self.monitor) for command in planned]

    async def _start_head(self, server: ServeProcess) -> None:
        """Start the command that has the API server, and return once it can accept workers."""
        cell = self._cell
        credentials.write_admin_header(self._env.admin_header_file)
        cell.update(zmq_key=zeromq.new_key())
        await self._start(server)
        self._tasks.create_task(api_health.watch(self._env.api_url, server, cell))
        if self._member.size == 1:
            await cell.until(lambda: cell.own.is_api_healthy)
            server.loaded.set()
        else:
            await _wait_for_port(self._env.host, MASTER_PORT)
        await _check_plugin(server)
        if server.stages[0].execution_type == "diffusion":
            # The head loads such a stage before it responds to any worker's handshake.
            await server.loaded.wait()
        cell.update(accepts_workers=True)

    async def _warm_up(self) -> None:
        is_disabled = self._env.variables(self._member).get(warmup.SWITCH_VARIABLE) == "0"
        # A duplex server accepts only sessions, whose input depends on the model.
        is_duplex = self._member.deploy.get("session_mode") == "duplex"
        if not is_disabled and not is_duplex:
            try:
                await warmup.run(self._env, self.report_step)
            except warmup.WarmUpError as error:
                raise self._servers[0].failure(str(error)) from None
        self._cell.update(is_warmed_up=True)

    async def _load(self, phase: LoadPhase) -> None:
        """Start the commands of one phase, and return once they have loaded."""
        cell = self._cell
        previous = self._member.after
        if previous is not None:
            await self._wait_for(
                f"{cell.members[previous].name}, which shares a device with this pod",
                lambda: cell.members[previous].loaded >= phase,
            )
        is_late = phase == LoadPhase.LATE
        servers = [server for server in self._servers if server.joins_late == is_late]
        loading = [
            self._tasks.create_task(self._load_after(server, servers[:position]))
            for position, server in enumerate(servers)
        ]
        await asyncio.gather(*loading)
        cell.update(loaded=phase)

    async def _load_after(self, server: ServeProcess, earlier: list[ServeProcess]) -> None:
        """Start one command, and wait until it has loaded.

        It first waits for each command in `earlier` with which it shares a device.
        """
        for other in earlier:
            if set(other.stages[0].devices) & set(server.stages[0].devices):
                await other.loaded.wait()
        # `_start_head` has already started the head's first command.
        is_started = self._cell.is_head and not earlier
        if not is_started:
            await self._start(server)
        await server.loaded.wait()
        self._env.report(f"Loaded {server.name}")

    async def _start(self, server: ServeProcess) -> None:
        self.report_step(f"Loading {server.name}")
        await server.start(self._cell.head.zmq_key)
        self._tasks.create_task(server.watch(was_ready=lambda: self._cell.was_ready))

    async def _wait_for(self, description: str, condition: Callable[[], object]) -> None:
        if not condition():
            self.report_step(f"Waiting for {description}")
            await self._cell.until(condition)


async def _wait_for_port(host: str, port: int) -> None:
    while True:
        with contextlib.suppress(OSError):
            _, writer = await asyncio.open_connection(host, port)
            writer.close()
            return
        await asyncio.sleep(api_health.POLL_SECONDS)


async def _check_plugin(server: ServeProcess) -> None:
    """Raise StageExitError unless the plugin has sent an event.

    If vLLM cannot import a plugin, it only logs that. The launcher would then wait for ever for the engines.
    """
    try:
        await asyncio.wait_for(server.plugin_loaded.wait(), PLUGIN_TIMEOUT_SECONDS)
    except TimeoutError:
        raise server.failure("vLLM did not load Omnistage's plugin.", wiring.EXIT_WRONG_IMAGE) from None
